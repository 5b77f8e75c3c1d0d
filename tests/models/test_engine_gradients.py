"""The gradients of pretrained models on the emulator, against transformers and peft."""

from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from checkpoints import checkpoint_tensors, relative_error
from families import token_file
from program import Propane
from test_pretrained import SEQ, TEXT

CHIPS = [("m1", "faithful"), ("m1", "wide"), ("m4", "faithful"), ("m4", "wide")]


def train(propane: Propane, folder: Path, data: Path, out: Path, steps: int, *flags) -> dict:
    propane.run(
        *("train", "--model", folder, "--data", data, "--out", out, "--steps", steps, "--resume"),
        *("--batch-size", 1, "--seq-len", SEQ, "--val-fraction", 0, "--clip", 0),
        *("--schedule", "constant", "--warmup", 0, *flags),
    )
    return checkpoint_tensors(out / f"checkpoint/step-{steps:08}.ckpt")


def backward(model, tokens: list[int]) -> None:
    ids = torch.tensor(tokens)
    torch.nn.functional.cross_entropy(model.eval()(ids[None, :-1]).logits[0], ids[1:]).backward()


def assert_close(pairs: dict) -> None:
    errors = {key: relative_error(got, want.numpy()) for key, (got, want) in pairs.items()}
    worst = max(errors, key=lambda key: errors[key])
    print(f"median {np.median(list(errors.values())):.2%}, worst {errors[worst]:.2%} in {worst}")
    # A matrix has the fp16 check's bound. A gain's gradient rests on a few outlier channels.
    for key, (_, want) in pairs.items():
        assert errors[key] <= (0.05 if want.dim() == 2 else 0.12), key


def prepare(folder: Path, tmp_path: Path) -> tuple[list[int], Path]:
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXT).input_ids[: SEQ + 1]
    return tokens, token_file(tmp_path, tokens)


@pytest.mark.parametrize(("chip", "numerics"), CHIPS)
@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_every_weight(propane: Propane, request, tmp_path: Path, name, chip, numerics):
    folder = request.getfixturevalue(name)
    tokens, data = prepare(folder, tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    backward(model, tokens)
    device = ("--device", "emu", "--chip", chip, "--numerics", numerics)
    saved = train(propane, folder, data, tmp_path / "out", 1, *device)
    # After one step, Adam's first moment is a tenth of the gradient. GPT-2's own files keep its
    # matrices transposed.
    assert_close(
        {
            key: (10 * saved[f"first_moments/{key}"], w.grad.t() if ".c_" in key else w.grad)
            for key, w in model.named_parameters()
        }
    )


@pytest.mark.parametrize(("chip", "numerics"), CHIPS)
@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_adapters_that_have_just_left_zero(
    propane: Propane, request, tmp_path: Path, name, chip, numerics
):
    folder, out = request.getfixturevalue(name), tmp_path / "out"
    tokens, data = prepare(folder, tmp_path)
    lora = ("--lora-rank", 8, "--lr", 1e-5)
    first = {
        key: np.array(value)
        for key, value in train(propane, folder, data, out, 1, *lora, "--device", "cpu").items()
    }
    base = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    model = peft.PeftModel.from_pretrained(base, out / "adapter", is_trainable=True)
    backward(model, tokens)
    device = ("--device", "emu", "--chip", chip, "--numerics", numerics)
    second = train(propane, folder, data, out, 2, *lora, *device)
    pairs = {}
    for key, weight in model.named_parameters():
        if weight.requires_grad:
            moment = key.replace("base_model.model.", "first_moments/").replace(".default", "")
            pairs[key] = 10 * (second[moment] - 0.9 * first[moment]), weight.grad
    assert_close(pairs)
