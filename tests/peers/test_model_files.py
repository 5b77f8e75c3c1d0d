"""llama2.c's and maderix/ANE's files, against a NumPy forward pass in those projects' own terms."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
import pieces
import pytest
import transformers
from families import (
    POSITIONS,
    TOKENS,
    VOCAB,
    assert_same_logits,
    load,
    our_logits,
    their_logits,
)
from program import Propane

DIM, HIDDEN, LAYERS, HEADS = 72, 50, 3, 6


def random_weights(kv_heads: int, head_dim: int, tied: bool = True) -> dict[str, Any]:
    rng = np.random.default_rng(3)
    queries, keys = HEADS * head_dim, kv_heads * head_dim
    shapes = {"wq": (queries, DIM), "wk": (keys, DIM), "wv": (keys, DIM), "wo": (DIM, queries)}
    shapes |= {"w1": (HIDDEN, DIM), "w2": (DIM, HIDDEN), "w3": (HIDDEN, DIM)}
    w = {name: rng.normal(0, 0.15, (LAYERS, *shape)) for name, shape in shapes.items()}
    w |= {name: rng.uniform(0.5, 1.5, (LAYERS, DIM)) for name in ("att", "ffn")}
    w |= {"final": rng.uniform(0.5, 1.5, DIM), "embed": rng.normal(0, 0.15, (VOCAB, DIM))}
    w["head"] = w["embed"] if tied else rng.normal(0, 0.15, (VOCAB, DIM))
    return {name: values.astype("<f4") for name, values in w.items()}


def angles(count: int, head_dim: int) -> Any:
    return np.outer(np.arange(count), 10000.0 ** -(np.arange(0, head_dim, 2) / head_dim))


def forward(w: dict[str, Any], key_head_of: Any, rope: bool = True, residual: float = 1) -> Any:
    def norm(x, gain):
        return gain * x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)

    count, head_dim = len(TOKENS), w["wq"].shape[1] // HEADS
    turns = np.exp(1j * rope * angles(count, head_dim))[:, None]
    x = w["embed"][TOKENS].astype(np.float64)
    for i in range(LAYERS):
        h = norm(x, w["att"][i])
        q, k, v = ((h @ w[name][i].T).reshape(count, -1, head_dim) for name in ("wq", "wk", "wv"))
        # Neighbours are the parts of one complex number.
        q, k = ((each.view(np.complex128) * turns).view(np.float64) for each in (q, k))
        odds = np.tril(np.exp(np.einsum("thd,shd->hts", q, k[:, key_head_of]) / head_dim**0.5))
        mixed = np.einsum("hts,shd->thd", odds / odds.sum(-1, keepdims=True), v[:, key_head_of])
        x = x + residual * mixed.reshape(count, -1) @ w["wo"][i].T
        h = norm(x, w["ffn"][i])
        gate = h @ w["w1"][i].T
        x = x + residual * (gate / (1 + np.exp(-gate)) * (h @ w["w3"][i].T)) @ w["w2"][i].T
    return norm(x, w["final"]) @ w["head"].T


def llama2c_file(w: dict[str, Any], version: int, tied: bool) -> bytes:
    head_dim = DIM // HEADS
    sizes = (DIM, HIDDEN, LAYERS, HEADS, w["wk"].shape[1] // head_dim)
    if version == 0:
        header = struct.pack("<7i", *sizes, VOCAB if tied else -VOCAB, POSITIONS)
        table = angles(POSITIONS, head_dim)
        w = w | {"cos": np.cos(table).astype("<f4"), "sin": np.sin(table).astype("<f4")}
        order = "embed att wq wk wv wo ffn w1 w2 w3 final cos sin"
    else:
        header = struct.pack("<9iB", 0x616B3432, 1, *sizes, VOCAB, POSITIONS, tied).ljust(
            256, b"\0"
        )
        order = "att ffn final embed wq wk wv wo w1 w2 w3"
    return header + b"".join(w[name].tobytes() for name in order.split() + ["head"] * (not tied))


def ane_file(w: dict[str, Any], version: int, kv_heads: int, head_dim: int) -> bytes:
    sizes = (LAYERS, VOCAB, DIM, HIDDEN, HEADS, POSITIONS)
    heads = (kv_heads, head_dim, HEADS * head_dim) if version == 4 else (0, 0, 0)
    header = struct.pack("<10i2f3d6i", 0x424C5A54, version, 5, 9, *sizes, *[1] * 8, *heads)
    names = ["wq", "wk", "wv", "wo", "w1", "w2", "w3", "att", "ffn"]
    groups = [[w[name][i] for name in names] for i in range(LAYERS)] + [[w["final"]], [w["embed"]]]
    weights = [b"".join(tensor.tobytes() for tensor in group) for group in groups]
    # NaN in place of Adam's moments.
    return header + b"".join(group + b"\xff" * 2 * len(group) for group in weights)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("version", [0, 1])
def test_llama2c_in_and_out(propane: Propane, tmp_path: Path, version: int, tied: bool):
    w = random_weights(2, DIM // HEADS, tied)
    model, folder, again = tmp_path / "model.bin", tmp_path / "hf", tmp_path / "again.bin"
    model.write_bytes(llama2c_file(w, version, tied))
    want = forward(w, np.arange(HEADS) // 3)
    assert_same_logits(our_logits(propane, model, tmp_path), want)

    propane.run("export", "--model", model, "--format", "hf", "--out", folder)
    assert_same_logits(their_logits(load(folder)), want)
    propane.run("export", "--model", folder, "--format", "llama2c", "--out", again)
    assert again.read_bytes() == llama2c_file(w, 0, tied)


@pytest.mark.parametrize(("version", "kv_heads", "head_dim"), [(4, 6, 12), (4, 2, 10), (2, 6, 12)])
def test_ane_checkpoint(propane: Propane, tmp_path: Path, version, kv_heads, head_dim):
    w = random_weights(kv_heads, head_dim)
    model = tmp_path / "ane_ckpt.bin"
    model.write_bytes(ane_file(w, version, kv_heads, head_dim))
    dynamic = version == 4
    want = forward(w, np.arange(HEADS) % kv_heads, dynamic, (2 * LAYERS) ** -0.5 if dynamic else 1)
    assert_same_logits(our_logits(propane, model, tmp_path), want)
    propane.run("export", "--model", model, "--format", "hf", "--out", tmp_path / "hf")
    assert_same_logits(their_logits(load(tmp_path / "hf")), want)


def test_tokenizer_bin_in_and_out(propane: Propane, tmp_path: Path):
    model, folder, again = tmp_path / "model.bin", tmp_path / "hf", tmp_path / "out/again.bin"
    model.write_bytes(llama2c_file(random_weights(2, DIM // HEADS), 0, True))
    (tmp_path / "tokenizer.bin").write_bytes(pieces.tokenizer_bin())
    text = tmp_path / "text.txt"
    text.write_text(pieces.TEXT)
    want = pieces.encode(pieces.TEXT)

    propane.run("export", "--model", model, "--format", "hf", "--out", folder)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert theirs(pieces.TEXT).input_ids == [1, *want]
    assert theirs.decode(want) == pieces.TEXT

    propane.run("export", "--model", folder, "--format", "llama2c", "--out", again)
    for source in (model, folder, again):
        assert propane.json("tokenize", "--model", source, text)["ids"] == want
    named = ("--tokenizer", tmp_path / "out/again.tokenizer.bin")
    assert propane.json("tokenize", *named, text)["ids"] == want
