"""Generation and int8 on the CPU, with pretrained models."""

import json
import subprocess
from pathlib import Path

import pytest
import transformers
from families import greedy, token_file
from program import FP32, Propane


def their_ids(folder: Path, prompt: list[int], tokens: int) -> list[int]:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    return greedy(model, prompt, tokens)


def test_gpt2_writes_as_in_transformers(propane: Propane, gpt2: Path):
    prompt = "The ferry left at six, an hour late, and by then"
    tokenizer = transformers.AutoTokenizer.from_pretrained(gpt2)
    want = their_ids(gpt2, tokenizer(prompt).input_ids, 40)
    made = propane.json(
        *("generate", "--model", gpt2, "--prompt", prompt, "--device", "cpu"),
        *("--max-tokens", 40, "--temperature", 0),
    )
    assert (made["ids"], made["text"]) == (want, tokenizer.decode(want))


def test_smollm2_chats_as_in_transformers(propane: Propane, smollm2: Path):
    command = [propane.path, "chat", "--model", smollm2, "--device", "cpu", "--json"]
    command += ["--temperature", "0", "--max-tokens", "20"]
    typed = b"What is the capital of France?\nAnd of Italy?\n"
    done = subprocess.run(command, input=typed, capture_output=True, check=True)
    first, second = json.loads(done.stdout)["turns"]
    assert ("Paris" in first["text"], first["finish"]) == (True, "end")

    messages = [
        {"role": "user", "content": first["message"]},
        {"role": "assistant", "content": first["text"]},
        {"role": "user", "content": second["message"]},
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
    assert second["prompt_ids"] == prompt["input_ids"]
    assert second["reused_tokens"] == len(first["prompt_ids"]) + len(first["ids"]) - 1
    assert second["ids"] == their_ids(smollm2, second["prompt_ids"], 20)


@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_int8_keeps_the_perplexity(propane: Propane, request, book: str, tmp_path: Path, name: str):
    folder = request.getfixturevalue(name)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(book[:8000]).input_ids
    command = ("eval", "--model", folder, "--data", token_file(tmp_path, tokens[:2001]))
    command += ("--seq-len", 250, *FP32)
    wide, narrow = propane.json(*command), propane.json(*command, "--quantize", "w8")
    print(f"{name}: perplexity {wide['perplexity']:.3f}, in int8 {narrow['perplexity']:.3f}")
    assert narrow["tokens"] == 2000
    assert narrow["loss"] != wide["loss"]
    assert narrow["perplexity"] == pytest.approx(wide["perplexity"], rel=0.01)
