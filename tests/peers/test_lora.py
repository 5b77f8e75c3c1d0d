"""LoRA against peft: the start, the steps, and what the output folder is to other tools."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import reference
import safetensors.numpy
import torch
from checkpoints import checkpoint_tensors, relative_error
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from program import FP32, Propane
from reference import CASES, LR, ROWS, SEQ, STEPS, VOCAB
from test_training import DEVICES, column, load

RANK = 5
GPT2 = {
    "model_type": "gpt2",
    "vocab_size": VOCAB,
    "n_embd": 72,
    "n_inner": 100,
    "n_layer": 2,
    "n_head": 6,
    "n_positions": 64,
    "attn_pdrop": 0.0,
    "embd_pdrop": 0.0,
    "resid_pdrop": 0.0,
    "bos_token_id": None,
    "eos_token_id": None,
}
# A config, our flags, and the same in peft's words.
SETUPS: dict[str, tuple[dict[str, Any], tuple[object, ...], dict[str, Any]]] = {
    "llama": (CASES["llama_tied"], (), {"target_modules": "all-linear", "lora_alpha": 2 * RANK}),
    "qwen3": (
        CASES["qwen3_untied"],
        ("--lora-targets", "v_proj,q_proj,down_proj", "--lora-alpha", 7.5),
        {"target_modules": ["q_proj", "v_proj", "down_proj"], "lora_alpha": 7.5},
    ),
    "gpt2": (
        GPT2,
        (),
        {"target_modules": "all-linear", "lora_alpha": 2 * RANK, "fan_in_fan_out": True},
    ),
}
LORA_DEVICES = ("fp32", "bf16", "emu-fused", "emu-classic")


@dataclass
class Run:
    propane: Propane
    root: Path
    flags: tuple[object, ...]
    peft_config: dict[str, Any]

    def train(self, out: Path, *flags: object) -> None:
        self.propane.run(
            *("train", "--model", self.root / "base", "--data", self.root / "tokens.bin"),
            *("--steps", STEPS, "--batch-size", ROWS, "--seq-len", SEQ, "--lr", LR),
            *("--schedule", "constant", "--no-shuffle", "--val-fraction", 0),
            *("--lora-rank", RANK, "--out", out, *self.flags, *flags),
        )

    def fresh_peft_model(self) -> Any:
        return get_peft_model(load(self.root / "base"), LoraConfig(r=RANK, **self.peft_config))


@pytest.fixture(scope="module", params=SETUPS)
def run(
    request: pytest.FixtureRequest, propane: Propane, tmp_path_factory: pytest.TempPathFactory
) -> Run:
    config, flags, peft_config = SETUPS[request.param]
    root = tmp_path_factory.mktemp(request.param)
    model = reference.make_model(config)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):  # Drawn like gains, they would drown out the tokens.
            weight.data.sub_(1).mul_(0.2)
    model.save_pretrained(root / "base")
    np.array(reference.make_tokens(), "<u2").tofile(root / "tokens.bin")
    return Run(propane, root, flags, peft_config)


def adapters_of(model: Any) -> dict[str, Any]:
    """By the names that they have in a file."""
    return {n.replace(".default", ""): w for n, w in model.named_parameters() if w.requires_grad}


def read_adapter(out: Path) -> dict[str, Any]:
    return safetensors.numpy.load_file(out / "adapter/adapter_model.safetensors")


@pytest.fixture(scope="module")
def start(run: Run) -> dict[str, Any]:
    """The adapters before any update."""
    run.train(run.root / "start", "--steps", 1, "--lr", 0, *FP32)
    return read_adapter(run.root / "start")


@pytest.fixture(scope="module")
def followed(run: Run, start: dict[str, Any]) -> tuple[reference.Trajectory, dict[str, Any]]:
    """peft's steps from that start, under a config of its own making, and where they end."""
    model = run.fresh_peft_model()
    for name, weight in adapters_of(model).items():
        weight.data.copy_(torch.tensor(start[name]))
    trajectory = reference.train(model)
    return trajectory, {n: w.detach().numpy() for n, w in adapters_of(model).items()}


def test_the_start_is_drawn_as_peft_draws_it(run: Run, start: dict[str, Any]) -> None:
    theirs = {n: w.detach().numpy() for n, w in adapters_of(run.fresh_peft_model()).items()}
    assert {n: w.shape for n, w in start.items()} == {n: w.shape for n, w in theirs.items()}
    for weights in (start, theirs):
        assert not any(w.any() for n, w in weights.items() if "lora_B" in n)
        unit = np.concatenate(
            [w.ravel() * w.shape[1] ** 0.5 for n, w in weights.items() if "lora_A" in n]
        )
        assert len(np.unique(unit)) > 0.99 * len(unit)  # No two matrices share their draws.
        assert np.abs(unit).max() <= 1 + 1e-6
        quantiles = np.linspace(0, 1, 9)
        assert np.quantile(unit, quantiles) == pytest.approx(2 * quantiles - 1, abs=0.1)


@pytest.mark.parametrize("device", LORA_DEVICES)
def test_steps_follow_peft(run: Run, followed: Any, device: str, tmp_path: Path) -> None:
    flags, loss_bound, gradient_bound = DEVICES[device]
    trajectory, end = followed
    run.train(tmp_path, *flags)
    assert column(tmp_path, "loss") == pytest.approx(trajectory.losses, abs=loss_bound)
    assert column(tmp_path, "grad_norm") == pytest.approx(trajectory.grad_norms, rel=gradient_bound)
    saved = checkpoint_tensors(tmp_path / f"checkpoint/step-{STEPS:08}.ckpt")
    assert len(saved) == 3 * len(end)
    if device == "fp32":
        for name, got in read_adapter(tmp_path).items():
            assert relative_error(got, end[name]) <= 1e-3, name


DROPOUT = 0.25
# Those of a layer's projections that read one value share a mask.
INPUTS = {"q_proj": "qkv", "k_proj": "qkv", "v_proj": "qkv", "gate_proj": "h", "up_proj": "h"}


class OurMasks(torch.nn.Module):
    """Takes the place of one of peft's dropouts, and draws what propane draws."""

    def __init__(self, stream: int) -> None:
        super().__init__()
        self.stream, self.step = stream, 0

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        def draw(seed: int, stream: int, count: int = 1) -> Any:
            return reference.random_bits(int(seed) % 2**64, stream % 2**64, count)

        ids = reference.make_tokens()[self.step * ROWS * SEQ :][: ROWS * SEQ]
        self.step += 1
        key, keeps = 0, []
        for i, token in enumerate(ids):
            key = draw(key if i % SEQ else int(draw(0, -self.step)[0]) + self.stream, token)[0]
            keeps.append(draw(key, 0, x.shape[-1]) >= DROPOUT * 2**64)
        return x * torch.tensor(np.array(keeps)).reshape(x.shape) / (1 - DROPOUT)


@pytest.fixture(scope="module")
def dropped(run: Run, start: dict[str, Any]) -> reference.Trajectory:
    model, streams = run.fresh_peft_model(), {}
    for name, weight in adapters_of(model).items():
        weight.data.copy_(torch.tensor(start[name]))
    for name, module in list(model.named_modules()):
        if hasattr(module, "lora_dropout"):
            parent, own = name.rsplit(".", 1)
            stream = streams.setdefault((parent, INPUTS.get(own, own)), len(streams))
            module.lora_dropout["default"] = OurMasks(stream)
    return reference.train(model)


@pytest.mark.parametrize("device", [*LORA_DEVICES, "emu-minimal"])
def test_dropout_follows_peft(run: Run, dropped: Any, device: str, tmp_path: Path) -> None:
    flags, loss_bound, norm_bound = DEVICES[device]
    run.train(tmp_path, "--lora-dropout", DROPOUT, *flags)
    assert column(tmp_path, "loss") == pytest.approx(dropped.losses, abs=loss_bound)
    assert column(tmp_path, "grad_norm") == pytest.approx(dropped.grad_norms, rel=norm_bound)


@pytest.mark.parametrize("device", LORA_DEVICES)
def test_recomputing_changes_nothing(run: Run, device: str, tmp_path: Path) -> None:
    kept, again = tmp_path / "kept", tmp_path / "again"
    run.train(kept, "--steps", 3, *DEVICES[device][0])
    run.train(again, "--steps", 3, *DEVICES[device][0], "--recompute")
    assert column(again, "loss") == column(kept, "loss")
    assert (again / "model.safetensors").read_bytes() == (kept / "model.safetensors").read_bytes()


@pytest.mark.filterwarnings("error:.*(fan_in_fan_out|adapter keys|Unexpected keyword).*")
def test_transformers_and_peft_load_the_output(run: Run, tmp_path: Path) -> None:
    run.train(tmp_path, "--lr", 2e-2, "--tokenizer", "bytes", *FP32)
    tokens, prompt = reference.make_tokens(), "Once upon a tíme"
    scored = run.propane.json(
        *("eval", "--model", tmp_path, "--data", run.root / "tokens.bin", "--seq-len", SEQ, *FP32)
    )
    made = run.propane.json(
        *("generate", "--model", tmp_path, "--prompt", prompt),
        *("--max-tokens", reference.NEW_TOKENS, "--temperature", 0),
    )
    base = load(run.root / "base")
    # Or the base alone would pass.
    assert reference.mean_loss(base, tokens).item() > scored["loss"] + 0.1
    assert reference.greedy(base, list(prompt.encode())) != made["ids"]

    adapter = tmp_path / "adapter"
    assert json.loads((adapter / "adapter_config.json").read_text())["r"] == RANK
    for model in (
        load(tmp_path),
        PeftModel.from_pretrained(base, adapter),
        AutoPeftModelForCausalLM.from_pretrained(adapter),  # It finds the base by itself.
    ):
        assert reference.mean_loss(model, tokens).item() == pytest.approx(scored["loss"], abs=1e-4)
        assert reference.greedy(model, list(prompt.encode())) == made["ids"]
