"""Pretrained models against transformers."""

from pathlib import Path

import pytest
import torch
import transformers
from checkpoints import checkpoint_tensors, relative_error
from families import assert_same_logits, our_logits, their_logits, their_loss, token_file
from program import FP32, Propane

TEXT = """The ferry left at six, an hour late, and by then the fog had closed over the harbour. \
Marta counted the crates again: 48 of apples, 12 of nails, and one that nobody had labelled. \
"If it ticks," said the captain, "throw it over the side." It did not tick, so she sat on it \
and ate her supper."""
SEQ = 64


@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_logits_and_loss(propane: Propane, request, tmp_path: Path, name: str):
    folder = request.getfixturevalue(name)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXT).input_ids[: SEQ + 1]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    assert_same_logits(
        our_logits(propane, folder, tmp_path, tokens[:24]), their_logits(model, tokens[:24])
    )

    want = their_loss(model, tokens)
    assert want < 5  # A model that knows English.
    command = ("eval", "--model", folder, "--data", token_file(tmp_path, tokens), "--seq-len", SEQ)
    cpu = propane.json(*command, *FP32)["loss"]
    emu = propane.json(*command, "--device", "emu")["loss"]
    print(f"{name}: transformers {want:.6f}, cpu {cpu:.6f}, emu {emu:.6f}")
    assert cpu == pytest.approx(want, abs=1e-3)
    assert emu == pytest.approx(want, abs=0.02)


@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_gradients_in_int16_survive_outliers(propane: Propane, request, tmp_path: Path, name: str):
    """Trained models have huge activations and peaked probabilities, which random ones lack."""
    folder, out = request.getfixturevalue(name), tmp_path / "out"
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXT).input_ids[: SEQ + 1]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    ids = torch.tensor(tokens)
    loss = torch.nn.functional.cross_entropy(model(ids[None, :-1]).logits[0], ids[1:])
    loss.backward()

    result = propane.json(
        *("train", "--model", folder, "--data", token_file(tmp_path, tokens), "--out", out),
        *("--steps", 1, "--batch-size", 1, "--seq-len", SEQ, "--val-fraction", 0, "--clip", 0),
        *("--device", "cpu", "--precision", "int16"),
    )
    assert result["loss"] == pytest.approx(loss.item(), abs=2e-3)
    saved = checkpoint_tensors(out / "checkpoint/step-00000001.ckpt")
    for key, weight in model.named_parameters():
        # After one step, Adam's first moment is a tenth of the gradient.
        got = 10 * saved[f"first_moments/{key}"]
        # GPT-2's own files keep these matrices transposed.
        got = got.T if ".c_" in key else got
        assert relative_error(got, weight.grad.numpy()) <= 0.02, key
