"""What `propane eval` scores, against transformers."""

from pathlib import Path

import numpy as np
import pytest
import torch
from chats import write_rows
from conftest import Propane
from families import random_model, their_logits, token_file

FP32 = ("--device", "cpu", "--precision", "fp32")
DEVICES = [FP32, ("--device", "emu"), ("--device", "emu", "--plan", "minimal")]


def half_guessed(model, starts: list[list[int]], length: int) -> list[list[int]]:
    """Each further token is a poor choice, or else the model's first by more than fp16 rounds."""
    ids = torch.tensor(starts)
    while ids.shape[1] < length:
        with torch.no_grad():
            best = model(ids, logits_to_keep=1).logits[:, -1].topk(40)
        is_clear = (best.values[:, 0] - best.values[:, 1] > 0.2) & (ids.shape[1] % 3 > 0)
        chosen = torch.where(is_clear, best.indices[:, 0], best.indices[:, -1])
        ids = torch.cat([ids, chosen[:, None]], dim=1)
    return ids.tolist()


def hits(model, ids: list[int]) -> list[bool]:
    return (their_logits(model, ids)[:-1].argmax(-1) == ids[1:]).tolist()


# The larger vocabulary takes several tiles on the engine, and several chunks on the host.
@pytest.mark.parametrize("vocabulary", [300, 33000])
def test_token_accuracy(propane: Propane, tmp_path: Path, vocabulary: int):
    model = random_model("llama2", vocab_size=vocabulary, eos_token_id=None)
    model.save_pretrained(tmp_path / "model")
    rows = half_guessed(model, [[start] for start in range(20, 35)], 24)
    first = rows[0]
    # Rows that begin alike share their tokens, and each still counts.
    rows += [first, *half_guessed(model, [[*first[:9], 7]], 20)]
    data = [{"input_ids": ids, "labels": [-100] * 4 + ids[4:]} for ids in rows]
    ragged = [hit for ids in rows for hit in hits(model, ids)[3:]]

    for path, flags, want in [
        (write_rows(tmp_path / "rows.jsonl", data), (), ragged),
        (token_file(tmp_path, first), ("--seq-len", 23), hits(model, first)),
    ]:
        assert 0.2 < np.mean(want) < 0.8
        for device in DEVICES:
            ours = propane.json(
                "eval", "--model", tmp_path / "model", "--data", path, *flags, *device
            )
            assert ours["tokens"] == len(want)
            assert ours["token_accuracy"] == pytest.approx(np.mean(want), abs=1e-9)
