"""Packed rows with shared beginnings, against transformers on each row alone."""

from typing import Any

import numpy as np
import pytest
import torch
from chats import write_rows
from checkpoints import checkpoint_tensors, relative_error
from families import VOCAB, random_model
from test_training import DEVICES, PLANS

FAMILIES = ("llama2", "qwen2_window", "qwen3", "gpt2", "mistral", "gemma3", "lfm2")


def make_rows(longest: int) -> list[dict[str, list[int]]]:
    """Rows that are equal, begin one another, part late or early, or have nothing in common."""
    rng = np.random.default_rng(5)

    def row(beginning: list[int], more: int, prompt: int) -> dict[str, list[int]]:
        ids = beginning + rng.integers(3, VOCAB, more).tolist()
        return {"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]}

    first = row([], 70, 30)
    stem = first["input_ids"]
    return [
        first,
        row([], 2, 1),
        row(stem[:45], 0, 1),
        row(stem[:20], longest - 20, longest // 2),
        first,
        row(stem[:52], 9, 40),
        row([], 23, 5),
    ]


def their_step(model: Any, rows: list[dict[str, list[int]]]) -> float:
    targets = sum(label >= 0 for row in rows for label in row["labels"][1:])
    total = 0.0
    for row in rows:
        logits = model(torch.tensor([row["input_ids"][:-1]])).logits[0]
        labels = torch.tensor(row["labels"][1:])
        loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum") / targets
        loss.backward()
        total += loss.item()
    return total


@pytest.mark.parametrize(
    ("family", "device", "longest"),
    [(family, device, 1500) for family in FAMILIES for device in ("fp32", "emu-fused")]
    + [("gemma3", device, 90) for device in ("int16", "bf16")]
    + [("lfm2", f"emu-{plan}", 90) for plan in PLANS],
)
def test_the_loss_and_every_gradient(propane, tmp_path, family, device, longest):
    flags, loss_bound, gradient_bound = DEVICES[device]
    model, rows = random_model(family, max_position_embeddings=1500), make_rows(longest)
    model.save_pretrained(tmp_path / "model")
    job = (
        "--model",
        tmp_path / "model",
        "--data",
        write_rows(tmp_path / "rows.jsonl", rows),
        *flags,
    )
    trained = propane.json(
        *("train", *job, "--out", tmp_path / "run", "--steps", 1, "--batch-size", 1),
        *("--accum", len(rows), "--val-fraction", 0, "--clip", 0),
    )
    want = pytest.approx(their_step(model, rows), abs=loss_bound)
    assert trained["loss"] == want
    assert propane.json("eval", *job)["loss"] == want
    saved = checkpoint_tensors(tmp_path / "run/checkpoint/step-00000001.ckpt")
    for name, weight in model.named_parameters():
        gradient = weight.grad[:, 0].T if weight.dim() == 3 else weight.grad
        if family == "gpt2" and ".c_" in name and weight.dim() == 2:
            gradient = gradient.T
        got = 10 * saved[f"first_moments/{name}"]
        assert relative_error(got, gradient.numpy()) <= gradient_bound, name


def test_the_cap_and_the_threads_change_no_byte(propane, tmp_path):
    random_model("llama2", max_position_embeddings=1500).save_pretrained(tmp_path / "model")
    data = write_rows(tmp_path / "rows.jsonl", make_rows(300))
    saved = set()
    for cap, threads in ((300, 1), (1500, 2), (400, 5)):
        propane.run(
            *("train", "--model", tmp_path / "model", "--data", data, "--out", tmp_path / "run"),
            *("--overwrite", "--steps", 5, "--batch-size", 3, "--device", "cpu"),
            *("--seq-len", cap, "--threads", threads),
        )
        saved.add((tmp_path / "run/model.safetensors").read_bytes())
    assert len(saved) == 1


def test_the_fp16_check_sees_attention_when_each_row_has_one_target(propane, tmp_path):
    model = random_model("llama2")
    for layer in model.model.layers:
        layer.self_attn.q_proj.weight.data *= 20
        layer.self_attn.k_proj.weight.data *= 20
    model.save_pretrained(tmp_path / "model")
    ids = list(range(3, 43))
    data = write_rows(
        tmp_path / "rows.jsonl", [{"input_ids": ids, "labels": [-100] * 39 + ids[-1:]}]
    )
    job = (
        "--model",
        tmp_path / "model",
        "--data",
        data,
        "--out",
        tmp_path / "run",
        "--val-fraction",
        0,
    )
    assert "fp16" in propane.run("train", *job, "--device", "emu", status=2).stderr
