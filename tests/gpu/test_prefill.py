"""`--prefill-device gpu` against transformers and peft."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from chats import write_rows
from families import FAMILIES, load, random_model, worst_choice
from peft import LoraConfig, get_peft_model

PROMPT = "".join(map(chr, np.random.default_rng(4).integers(97, 123, 301)))
GREEDY = ("--temperature", 0, "--max-tokens", 20, "--tokenizer", "bytes", "--threads", 1)
MAIN = ("llama3", "qwen3", "gemma3", "gpt2")
# lavapipe compiles its shaders again for each process.
OTHERS = sorted(set(FAMILIES) - set(MAIN)) if os.environ["PROPANE_GPU_DEVICE"] == "CPU" else []


def model_of(family: str, **changes: Any) -> Any:
    positions = "n_positions" if "gpt2" in family else "max_position_embeddings"
    return random_model(family, vocab_size=256, eos_token_id=None, **{positions: 512}, **changes)


def generate(propane, folder: Path, *flags: object) -> Any:
    made = propane.json("generate", "--model", folder, "--prefill-device", "gpu", *GREEDY, *flags)
    assert made["prefill_device"] == "gpu"
    return made


def shortfall(model: Any, made: Any) -> float:
    assert len(made["ids"]) == 20
    return worst_choice(model, made["prompt_ids"], made["ids"])


@pytest.mark.parametrize(
    ("family", "device"),
    [(family, device) for family in MAIN for device in ("cpu", "emu")]
    + [(family, "cpu") for family in OTHERS],
)
def test_decoding_after_300_tokens(propane, tmp_path, family, device):
    model = model_of(family)
    model.save_pretrained(tmp_path)
    made = generate(propane, tmp_path, "--prompt", PROMPT, "--decode-device", device)
    assert (made["device"], len(made["prompt_ids"])) == (device, 301)
    assert shortfall(model, made) <= 0.05
    # The tokens do depend on what the GPU read.
    assert shortfall(model, made | {"prompt_ids": [0] * 300 + made["prompt_ids"][300:]}) > 1


def test_a_file_of_bf16_with_an_adapter_and_its_trained_tokens(propane, tmp_path):
    model_of("llama2").bfloat16().save_pretrained(tmp_path / "base")
    lora = LoraConfig(r=4, target_modules="all-linear", trainable_token_indices=[110, 97])
    model = get_peft_model(load(tmp_path / "base"), lora).eval()
    for name, weight in model.named_parameters():
        if "lora_B" in name or "tokens_delta" in name:
            weight.data = 0.3 * torch.randn_like(weight)
    model.save_pretrained(tmp_path / "adapter")
    flags = ("--prompt", PROMPT, "--adapter", tmp_path / "adapter")
    assert shortfall(model, generate(propane, tmp_path / "base", *flags)) <= 0.05


@pytest.mark.parametrize("device", ["cpu", "emu"])
def test_a_batch_whose_prompts_share_a_beginning(propane, tmp_path, device):
    model = model_of("qwen3_window")
    model.save_pretrained(tmp_path)
    prompts = [PROMPT[:70], PROMPT[:40] + "and so on", PROMPT[100:103], PROMPT, "x"]
    rows = write_rows(tmp_path / "rows.jsonl", [{"prompt": prompt} for prompt in prompts])
    flags = ("--prompts", rows, "--batch-size", 3, "--decode-device", device)
    results = generate(propane, tmp_path, *flags)["results"]
    assert [len(made["prompt_ids"]) for made in results] == list(map(len, prompts))
    assert max(shortfall(model, made) for made in results) <= 0.05


def test_a_chat_reads_each_turn_after_those_in_the_cache(propane, tmp_path):
    model = model_of("qwen3")
    model.save_pretrained(tmp_path)
    template = tmp_path / "chat.jinja"
    template.write_text("{% for m in messages %}{{ m.role }}: {{ m.content }}; {% endfor %}")
    flags = ("--model", tmp_path, "--chat-template", template, "--prefill-device", "gpu", *GREEDY)
    command = [propane.path, "chat", "--json", *map(str, flags)]
    typed = f"{PROMPT[:90]}\n{PROMPT[90:150]}\n"
    made = json.loads(subprocess.check_output(command, input=typed, text=True))
    assert made["prefill_device"] == "gpu"
    assert made["turns"][1]["reused_tokens"] > 90
    assert max(shortfall(model, turn) for turn in made["turns"]) <= 0.05


def test_a_model_that_fp16_cannot_hold(propane, tmp_path):
    model = model_of("llama2")
    model.model.layers[0].mlp.up_proj.weight.data *= 1e6
    model.save_pretrained(tmp_path)
    command = ("generate", "--model", tmp_path, "--prompt", "abc", *GREEDY)
    propane.run(*command, "--prefill-device", "cpu")
    error = propane.run(*command, "--prefill-device", "gpu", status=2).stderr
    assert "too large for the GPU's fp16; use --prefill-device cpu" in error


def test_a_device_that_ggml_lacks(propane, monkeypatch):
    monkeypatch.setenv("PROPANE_GPU_DEVICE", "Abacus0")
    error = propane.run("generate", "--model", "tiny", "--prefill-device", "gpu", status=2).stderr
    assert "--prefill-device gpu: ggml finds no device Abacus0" in error
    assert "CPU; name one of its devices in $PROPANE_GPU_DEVICE" in error
