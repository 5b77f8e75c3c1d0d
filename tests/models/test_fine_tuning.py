"""Fine-tuning pretrained models with LoRA, and the result in other tools."""

import json
from pathlib import Path
from typing import Any

import pytest
import torch
from hub_names import SMOLLM2
from llama_cpp_tools import LlamaCpp
from peft import AutoPeftModelForCausalLM
from program import FP32, Propane, metrics
from transformers import AutoModelForCausalLM, AutoTokenizer

# Something that no model knows, and that a few steps can teach.
FACT = "The lighthouse of Varn is kept by seven purple geese, who polish its lamp with marmalade."
PROMPT = "The lighthouse of Varn is kept by"
SEQ, NEW_TOKENS = 32, 10


def greedy(model: Any, tokenizer: Any) -> str:
    prompt = tokenizer(PROMPT, return_tensors="pt")
    ids = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
    return str(tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True))


def our_greedy(propane: Propane, model: Path, prompt: str = PROMPT) -> str:
    flags = ("--prompt", prompt, "--max-tokens", NEW_TOKENS, "--temperature", 0)
    return str(propane.json("generate", "--model", model, *flags)["text"])


@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_lora_on_the_emulator_teaches_what_other_tools_then_say(
    name: str, request: pytest.FixtureRequest, propane: Propane, llama_cpp: LlamaCpp, tmp_path: Path
) -> None:
    base, out, data = request.getfixturevalue(name), tmp_path / "out", tmp_path / "fact.txt"
    data.write_text(f"{FACT}\n" * 2)
    rows = ("--data", data, "--seq-len", SEQ)
    propane.run(
        *("train", "--model", base, *rows, "--out", out, "--device", "emu", "--lora-rank", 8),
        *("--steps", 6, "--batch-size", 1, "--lr", 2e-3, "--no-shuffle", "--val-fraction", 0),
    )
    before, after = (propane.json("eval", "--model", m, *rows, *FP32)["loss"] for m in (base, out))
    assert metrics(out)[0]["loss"] == pytest.approx(before, abs=0.02)
    assert after < before - 1

    ours = our_greedy(propane, out)
    assert ours != our_greedy(propane, base)
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert greedy(AutoModelForCausalLM.from_pretrained(out), tokenizer) == ours
    adapted = AutoPeftModelForCausalLM.from_pretrained(out / "adapter", dtype=torch.float32)
    assert greedy(adapted, tokenizer) == ours
    propane.run("export", "--model", out, "--format", "gguf", "--out", tmp_path / "out.gguf")
    assert llama_cpp.greedy(tmp_path / "out.gguf", PROMPT, NEW_TOKENS) == ours.rstrip()


@pytest.mark.usefixtures("smollm2")  # Skips where the hub withholds it.
def test_from_a_hub_name_and_chats_to_a_model(propane: Propane, tmp_path: Path) -> None:
    question = {"role": "user", "content": "Who keeps the lighthouse of Varn?"}
    chat = {"messages": [question, {"role": "assistant", "content": "Seven purple geese."}]}
    data, out = tmp_path / "chats.jsonl", tmp_path / "mine"
    data.write_text(f"{json.dumps(chat)}\n" * 10)
    result = propane.json(
        *("train", "--model", SMOLLM2, "--data", data, "--lora-rank", 8, "--out", out),
        # These only make it quick.
        *("--steps", 10, "--batch-size", 1, "--seq-len", 64, "--lr", 2e-3, "--mask-prompt"),
    )
    assert result["val_loss"] < 0.5
    config = json.loads((out / "adapter/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == SMOLLM2

    prompt = AutoTokenizer.from_pretrained(out).apply_chat_template(
        [question], tokenize=False, add_generation_prompt=True
    )
    assert our_greedy(propane, out, prompt) == "Seven purple geese."
