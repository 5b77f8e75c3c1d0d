"""Training, evaluation and generation against transformers and PyTorch."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import reference
import torch
from checkpoints import checkpoint_tensors, relative_error
from program import FP32, Propane, metrics
from reference import CASES, LR, ROWS, SEQ, STEPS
from transformers import AutoModelForCausalLM, AutoTokenizer

PLANS = (
    "fused",
    "classic",
    "classic-packed",
    "classic-host-softmax",
    "classic-packed-host-softmax",
    "minimal",
)

# The flags, and how far off a loss and a tensor's gradient may be.
DEVICES = {
    "fp32": (FP32, 1e-3, 1e-3),
    "bf16": (("--device", "cpu", "--precision", "bf16"), 0.02, 0.05),
    "int16": (("--device", "cpu", "--precision", "int16"), 1e-3, 2e-3),
    **{f"emu-{plan}": (("--device", "emu", "--plan", plan), 0.02, 0.05) for plan in PLANS},
}

TEXT = "Naïve cafe\u0301 , isn 't it ?\t漢字 🙂\n\n  <s> <|endoftext|> 12345\n" * 12


@dataclass
class Case:
    config: dict[str, Any]
    folder: Path
    data: Path
    trajectory: reference.Trajectory

    def flags(self, out: Path, steps: int) -> tuple[object, ...]:
        return (
            *("train", "--model", self.folder, "--data", self.data, "--out", out),
            *("--steps", steps, "--batch-size", ROWS, "--seq-len", SEQ, "--lr", LR),
            *("--schedule", "constant", "--no-shuffle", "--val-fraction", 0),
        )


@pytest.fixture(scope="module", params=CASES)
def case(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Case:
    root = tmp_path_factory.mktemp(request.param)
    model = reference.make_model(CASES[request.param])
    model.save_pretrained(root / "model")
    np.array(reference.make_tokens(), "<u2").tofile(root / "tokens.bin")
    return Case(CASES[request.param], root / "model", root / "tokens.bin", reference.train(model))


def column(out: Path, name: str) -> list[float]:
    return [step[name] for step in metrics(out)]


def load(folder: Path) -> Any:
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    assert model.dtype == torch.float32
    return model


def assert_same_changes(out: Path, model: Any, case: Case, bound: float, suffix: str = "") -> None:
    """The change is what is compared: leaving out the decay would hardly move a weight."""
    ours, before = (dict(load(folder).named_parameters()) for folder in (out, case.folder))
    for name, weight in model.named_parameters():
        got, want = ((w - before[name]).detach().numpy() for w in (ours[name], weight))
        assert not name.endswith(suffix) or relative_error(got, want) <= bound, name


@pytest.mark.parametrize("device", DEVICES)
def test_eight_steps(propane: Propane, case: Case, device: str, tmp_path: Path) -> None:
    flags, loss_bound, gradient_bound = DEVICES[device]
    propane.run(*case.flags(tmp_path, STEPS), *flags)
    assert column(tmp_path, "loss") == pytest.approx(case.trajectory.losses, abs=loss_bound)
    norms = case.trajectory.grad_norms
    assert column(tmp_path, "grad_norm") == pytest.approx(norms, rel=gradient_bound)


@pytest.mark.parametrize("device", DEVICES)
def test_each_gradient(propane: Propane, case: Case, device: str, tmp_path: Path) -> None:
    flags, _, bound = DEVICES[device]
    propane.run(*case.flags(tmp_path, 1), "--clip", 0, *flags)
    saved = checkpoint_tensors(tmp_path / "checkpoint/step-00000001.ckpt")
    assert len(saved) == 3 * len(case.trajectory.first_gradients)
    for name, want in case.trajectory.first_gradients.items():
        # After one step, Adam's first moment is a tenth of the gradient.
        assert relative_error(10 * saved[f"first_moments/{name}"], want) <= bound, name


def test_weights_after_warmup_cosine_and_accumulation(
    propane: Propane, case: Case, tmp_path: Path
) -> None:
    cosine = [LR * (0.1 + 0.45 * (1 + math.cos(math.pi * i / 5))) for i in range(1, 6)]
    rates = (LR / 3, 2 * LR / 3, LR, *cosine)
    model = reference.make_model(case.config)
    reference.train(model, rates)

    changes = ("--schedule", "cosine", "--warmup", 3, "--batch-size", 1, "--accum", ROWS)
    propane.run(*case.flags(tmp_path, STEPS), *changes, *FP32)
    assert column(tmp_path, "lr") == pytest.approx(rates, rel=1e-9)
    assert_same_changes(tmp_path, model, case, 1e-3)


@pytest.mark.parametrize("device", ["fp32", "bf16", "emu-fused", "emu-classic"])
def test_muon_and_betas(propane: Propane, case: Case, device: str, tmp_path: Path) -> None:
    """All but fp32 stack Q, K and V in one working copy, which must not change the update."""
    model = reference.make_model(case.config)
    want = reference.train(model, betas=(0.7, 0.99), muon=True)
    flags, loss_bound, _ = DEVICES[device]
    propane.run(*case.flags(tmp_path, STEPS), "--optimizer", "muon", "--betas", "0.7,0.99", *flags)
    assert column(tmp_path, "loss") == pytest.approx(want.losses, abs=loss_bound)
    # PyTorch orthogonalizes in bf16. The next test has the weights that are left to AdamW.
    assert_same_changes(tmp_path, model, case, 0.02 if device == "fp32" else 0.1, "_proj.weight")


def test_muon_in_fp32(propane: Propane, case: Case, tmp_path: Path, monkeypatch: Any) -> None:
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    model = reference.make_model(case.config)
    reference.train(model, betas=(0.7, 0.99), muon=True)
    propane.run(*case.flags(tmp_path, STEPS), "--optimizer", "muon", "--betas", "0.7,0.99", *FP32)
    assert_same_changes(tmp_path, model, case, 1e-3)


@pytest.mark.parametrize("residual_scale", [1, 0.3])
def test_transformers_loads_the_output(
    propane: Propane, case: Case, residual_scale: float, tmp_path: Path
) -> None:
    text, out = tmp_path / "text.txt", tmp_path / "out"
    text.write_text(TEXT, encoding="utf-8")
    result = propane.json(
        *("train", "--model", case.folder / "config.json", "--data", text, "--out", out),
        *("--steps", 30, "--seq-len", SEQ, "--lr", 1e-2, "--val-fraction", 0.25),
        *("--residual-scale", residual_scale, *FP32),
    )
    model, tokenizer = load(out), AutoTokenizer.from_pretrained(out)
    ids = tokenizer(TEXT)["input_ids"]
    assert ids == list(TEXT.encode()) == propane.json("tokenize", "--model", out, text)["ids"]
    assert tokenizer.decode(ids) == TEXT

    tail = ids[int(len(ids) * 0.75) :]
    assert result["val_loss"] == pytest.approx(reference.mean_loss(model, tail).item(), abs=1e-4)
    scored = propane.json("eval", "--model", out, "--data", text, "--seq-len", SEQ, *FP32)
    assert scored["loss"] == pytest.approx(reference.mean_loss(model, ids).item(), abs=1e-4)
    assert scored["tokens"] == (len(ids) - 1) // SEQ * SEQ

    # And propane loads it again once transformers has saved it.
    model.save_pretrained(tmp_path / "again")
    tokenizer.save_pretrained(tmp_path / "again")
    again = ("eval", "--model", tmp_path / "again", "--data", text, "--seq-len", SEQ, *FP32)
    assert propane.json(*again) == scored


def test_greedy_generation(propane: Propane, case: Case) -> None:
    prompt = "Once upon a tíme"
    result = propane.json(
        *("generate", "--model", case.folder, "--tokenizer", "bytes", "--prompt", prompt),
        *("--max-tokens", reference.NEW_TOKENS, "--temperature", 0),
    )
    assert result["ids"] == reference.greedy(load(case.folder), list(prompt.encode()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_weights(propane: Propane, case: Case, dtype: torch.dtype, tmp_path: Path) -> None:
    load(case.folder).to(dtype).save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    result = propane.json("eval", "--model", tmp_path, "--data", case.data, "--seq-len", SEQ, *FP32)
    want = reference.mean_loss(model, reference.make_tokens()).item()
    assert result["loss"] == pytest.approx(want, abs=1e-5)


def test_recorded_values_are_current() -> None:
    recorded, live = json.loads(reference.RECORD.read_text()), reference.record()
    for name in reference.RECORDED_CASES:
        then, now = recorded[name], live[name]
        assert (then["config"], then["greedy"]) == (now["config"], now["greedy"])
        assert then["losses"] == pytest.approx(now["losses"], abs=1e-4)
        assert then["grad_norms"] == pytest.approx(now["grad_norms"], rel=1e-4)
        for tensor, sketch in now["sketches"].items():
            assert relative_error(then["sketches"][tensor], sketch) <= 1e-4, tensor
