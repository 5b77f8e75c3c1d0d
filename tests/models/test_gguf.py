"""Exported GGUF files, run by llama.cpp."""

import json
from pathlib import Path

import numpy as np
import pieces
import pytest
import transformers
from families import FAMILIES, NOT_IN_GGUF, POSITIONS, random_model, their_logits
from llama_cpp_tools import LlamaCpp
from program import Propane
from small_tokenizers import LLAMA3_PATTERN, QWEN_PATTERN

MIXED_TEXT = (
    "It's 1234567 o'clock:  def f(x):\n\n\treturn x**2  # 猫と犬 🙂 naïve <|endoftext|>I'LL go"
)


def export(propane: Propane, model: object, out: Path, dtype: str, *flags: object) -> Path:
    propane.run(
        "export", "--model", model, "--format", "gguf", "--dtype", dtype, "--out", out, *flags
    )
    return out


@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in NOT_IN_GGUF])
def test_a_family_keeps_its_logits(propane: Propane, llama_cpp: LlamaCpp, tmp_path: Path, family):
    model = random_model(family)
    model.save_pretrained(tmp_path / "model")
    (tmp_path / "tokenizer.bin").write_bytes(pieces.tokenizer_bin())
    want = their_logits(model, [1, *pieces.encode(pieces.TEXT)])[-1]
    # llama.cpp rounds activations to the weights' type too, and keeps keys and values in fp16.
    for dtype, bound in (("f32", 0.01), ("f16", 0.01), ("bf16", 0.1), ("q8_0", 0.1)):
        flags = ("--tokenizer", tmp_path / "tokenizer.bin")
        gguf = export(propane, tmp_path / "model", tmp_path / f"{dtype}.gguf", dtype, *flags)
        error = llama_cpp.last_logits(gguf, pieces.TEXT) - want
        assert np.linalg.norm(error) < bound * np.linalg.norm(want), dtype


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("mistral", {"sliding_window": POSITIONS}),
        ("gemma3", {"sliding_window_pattern": 2, "tie_word_embeddings": False}),
        ("gemma3", {"sliding_window_pattern": 1}),
        ("lfm2", {"conv_L_cache": 4, "full_attn_idxs": [0, 3], "tie_word_embeddings": False}),
    ],
)
def test_other_orders_of_layers(propane, llama_cpp, tmp_path, family, changes):
    model = random_model(family, **changes)
    model.save_pretrained(tmp_path / "model")
    (tmp_path / "tokenizer.bin").write_bytes(pieces.tokenizer_bin())
    want = their_logits(model, [1, *pieces.encode(pieces.TEXT)])[-1]
    flags = ("--tokenizer", tmp_path / "tokenizer.bin")
    gguf = export(propane, tmp_path / "model", tmp_path / "m.gguf", "f32", *flags)
    error = llama_cpp.last_logits(gguf, pieces.TEXT) - want
    assert np.linalg.norm(error) < 0.01 * np.linalg.norm(want)


def test_the_byte_tokenizer(propane: Propane, llama_cpp: LlamaCpp, tmp_path: Path):
    gguf = export(propane, "tiny", tmp_path / "tiny.gguf", "q8_0")
    assert llama_cpp.tokenize(gguf, MIXED_TEXT) == list(MIXED_TEXT.encode())


@pytest.mark.parametrize("regex", [QWEN_PATTERN, LLAMA3_PATTERN], ids=["qwen", "llama3"])
def test_split_patterns(propane: Propane, llama_cpp: LlamaCpp, gpt2: Path, tmp_path: Path, regex):
    """GPT-2's vocabulary, split as the larger families split theirs."""
    spec = json.loads((gpt2 / "tokenizer.json").read_text())
    pattern = {"Regex": regex}
    split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
    steps = [split, spec["pre_tokenizer"] | {"use_regex": False}]
    spec["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    tokenizer, config = tmp_path / "tokenizer.json", tmp_path / "config.json"
    tokenizer.write_text(json.dumps(spec))
    config.write_text(json.dumps(FAMILIES["qwen3"] | {"vocab_size": 50304}))
    gguf = export(propane, config, tmp_path / "m.gguf", "q8_0", "--tokenizer", tokenizer)
    want = transformers.PreTrainedTokenizerFast(tokenizer_file=str(tokenizer))(MIXED_TEXT)
    assert llama_cpp.tokenize(gguf, MIXED_TEXT) == want.input_ids


@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_pretrained_greedy_text(propane: Propane, llama_cpp: LlamaCpp, request, tmp_path, name):
    folder = request.getfixturevalue(name)
    prompt, count = "Monday, Tuesday, Wednesday,", 12
    ours = propane.json(
        *("generate", "--model", folder, "--prompt", prompt),
        *("--max-tokens", count, "--temperature", 0),
    )["text"]
    assert "Thursday" in ours
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for dtype in ("f16", "q8_0"):
        gguf = export(propane, folder, tmp_path / "m.gguf", dtype, "--overwrite")
        assert llama_cpp.greedy(gguf, prompt, count) == ours.rstrip(), dtype
    assert llama_cpp.tokenize(gguf, MIXED_TEXT) == tokenizer(MIXED_TEXT).input_ids
    if tokenizer.chat_template:
        assert tokenizer.chat_template.encode() in gguf.read_bytes()
    gguf.unlink()
