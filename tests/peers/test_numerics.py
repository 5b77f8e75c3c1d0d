"""Where the engine's fp16 cannot hold a model's result, each command is right or stops."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from families import random_model, their_loss, token_file
from program import Propane

TOKENS = np.random.default_rng(2).integers(0, 256, 65)


def spoil(model: Any, how: str) -> None:
    """Nothing overflows, and all but the first leave the model's function as it was."""
    for layer in model.model.layers:
        attention = layer.self_attn
        if how == "large scores":
            attention.q_proj.bias.data[7::8] = attention.k_proj.bias.data[7::8] = 100
        if how == "small keys":
            for projection, factor in ((attention.q_proj, 2048), (attention.k_proj, 1 / 2048)):
                for weight in projection.parameters():
                    weight.data *= factor


@pytest.mark.parametrize("how", ["not at all", "large scores", "small keys"])
def test_emu_is_right_or_stops(propane: Propane, tmp_path: Path, how: str):
    model = random_model("qwen2", eos_token_id=None, rope_theta=1e6)
    spoil(model, how)
    model.save_pretrained(tmp_path / "base")
    base = ("--model", tmp_path / "base", "--threads", 1)
    data = ("--data", token_file(tmp_path, TOKENS), "--seq-len", 64)
    train = ("train", *base, *data, "--steps", 1, "--batch-size", 1, "--val-fraction", 0)
    write = ("generate", *base, "--tokenizer", "bytes", "--prompt", "Once upon", "--max-tokens", 2)
    write += ("--temperature", 0)
    loss = pytest.approx(their_loss(model, TOKENS), abs=0.02)
    assert propane.json("eval", *base, *data, "--device", "cpu")["loss"] == loss
    for command, field, right in (
        (("eval", *base, *data), "loss", loss),
        (write, "ids", propane.json(*write, "--device", "cpu")["ids"]),
        ((*train, "--out", tmp_path / "full"), "loss", loss),
        ((*train, "--out", tmp_path / "lora", "--lora-rank", 2), "loss", loss),
    ):
        # Large scores spoil the gradients well before they spoil the forward pass.
        must_stop = how == "small keys" or (how == "large scores" and command[0] == "train")
        status = 0 if how == "not at all" else 2 if must_stop else None
        done = propane.run(*command, "--device", "emu", "--json", status=status)
        if done.returncode == 0:
            assert json.loads(done.stdout)[field] == right
        else:
            assert "fp16" in done.stderr
            assert "--device cpu" in done.stderr
