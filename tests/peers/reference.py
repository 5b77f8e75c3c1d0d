"""Awkward models in transformers, and their training in PyTorch.

Weights and tokens come from the generator of src/base/rng.h, so that tests/public/parity_test.cpp
can make the same ones. Run this file to record the values that it is compared with.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

RECORD = Path(__file__).resolve().parents[1] / "public/reference.json"

STEPS, ROWS, SEQ, VOCAB = 8, 3, 48, 259
LR, WEIGHT_DECAY, CLIP = 2e-3, 0.1, 1.0
SKETCH_SIZE = 32
WEIGHT_SEED, TOKEN_SEED, SIGN_SEED = 1, 2, 3
NEW_TOKENS = 24


def config_of(family: str, tied: bool) -> dict[str, Any]:
    return {
        "model_type": family,
        "vocab_size": VOCAB,
        "hidden_size": 72,
        "intermediate_size": 100,
        "num_hidden_layers": 2,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        # Only the tied Llama has the usual dim / heads.
        "head_dim": 8 if family == "llama" and tied else 14,
        "rms_norm_eps": 1e-5 if family == "llama" else 1e-6,
        "rope_theta": 500.0 if family == "llama" else 1e6,
        "tie_word_embeddings": tied,
        "bos_token_id": None,
        "eos_token_id": None,
    }


CASES = {
    f"{family}_{'tied' if tied else 'untied'}": config_of(family, tied)
    for family in ("llama", "qwen3")
    for tied in (True, False)
}
RECORDED_CASES = ("llama_tied", "qwen3_untied")


def random_bits(seed: int, stream: int, count: int) -> Any:
    """The first `count` values of Rng(seed, stream).next()."""

    def mix(z: Any) -> Any:
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB
        return z ^ (z >> 31)

    state = mix(mix(np.array([seed], np.uint64)) + stream)
    return mix(state + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15)


def make_model(config: dict[str, Any]) -> Any:
    """Gains from 0.5 to 1.5, and matrices large enough that attention is far from uniform."""
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config)
    )
    for stream, (_, weight) in enumerate(sorted(model.named_parameters())):
        uniform = (random_bits(WEIGHT_SEED, stream, weight.numel()) >> 11) * 2.0**-53
        values = uniform + 0.5 if weight.dim() == 1 else (uniform - 0.5) * 0.4
        weight.data.copy_(torch.from_numpy(values).reshape(weight.shape))
    return model


def make_tokens() -> list[int]:
    """Each has four possible successors, so there is something to learn."""
    tokens = [0]
    for bits in random_bits(TOKEN_SEED, 0, STEPS * ROWS * SEQ):
        tokens.append((tokens[-1] * 3 + int(bits % 4)) % VOCAB)
    return tokens


def mean_loss(model: Any, tokens: list[int], seq: int = SEQ) -> torch.Tensor:
    windows = torch.tensor(tokens).unfold(0, seq + 1, seq)
    logits = model(windows[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


@dataclass
class Trajectory:
    losses: list[float]
    grad_norms: list[float]
    first_gradients: dict[str, Any]


def train(
    model: Any,
    rates: tuple[float, ...] = (LR,) * STEPS,
    betas: tuple[float, float] = (0.9, 0.95),
    muon: bool = False,
) -> Trajectory:
    """A step for each learning rate, on the windows in order."""
    named = {n: w for n, w in model.named_parameters() if w.requires_grad}
    weights = list(named.values())
    projections = [named.pop(n) for n in list(named) if muon and n.endswith("_proj.weight")]
    groups = [
        {"params": [w for w in named.values() if w.dim() > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [w for w in named.values() if w.dim() == 1], "weight_decay": 0.0},
    ]
    optimizers: list[Any] = [torch.optim.AdamW(groups, betas=betas, eps=1e-8)]
    if muon:
        options = {"weight_decay": WEIGHT_DECAY, "adjust_lr_fn": "match_rms_adamw"}
        optimizers.append(torch.optim.Muon(projections, **options))
    tokens = make_tokens()
    result = Trajectory([], [], {})
    for step, rate in enumerate(rates):
        model.zero_grad()
        loss = mean_loss(model, tokens[step * ROWS * SEQ : (step + 1) * ROWS * SEQ + 1])
        loss.backward()
        if step == 0:
            result.first_gradients = {
                n: w.grad.numpy().copy() for n, w in model.named_parameters() if w.requires_grad
            }
        result.losses.append(loss.item())
        result.grad_norms.append(torch.nn.utils.clip_grad_norm_(weights, CLIP).item())
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
    return result


def greedy(model: Any, prompt: list[int]) -> list[int]:
    ids = model.generate(
        input_ids=torch.tensor([prompt]), max_new_tokens=NEW_TOKENS, do_sample=False
    )
    return [int(i) for i in ids[0, len(prompt) :]]


def sketch(gradient: Any) -> list[float]:
    """A count sketch: two sketches are about as far apart as the tensors that they are of."""
    bits = random_bits(SIGN_SEED, 0, gradient.size)
    signed = np.where(bits >> 63, -1.0, 1.0) * gradient.ravel()
    return list(np.bincount((bits % SKETCH_SIZE).astype(int), signed, SKETCH_SIZE))


def record() -> dict[str, Any]:
    def rounded(values: list[float]) -> list[float]:
        return [float(f"{value:.6g}") for value in values]

    cases: dict[str, Any] = {}
    for name in RECORDED_CASES:
        model = make_model(CASES[name])
        ids = greedy(model, make_tokens()[:SEQ])
        trajectory = train(model)
        cases[name] = {
            "config": CASES[name],
            "greedy": ids,
            "losses": rounded(trajectory.losses),
            "grad_norms": rounded(trajectory.grad_norms),
            "sketches": {n: rounded(sketch(g)) for n, g in trajectory.first_gradients.items()},
        }
    versions = f"transformers {transformers.__version__} and PyTorch {torch.__version__}"
    return {"recorded": f"by tests/peers/reference.py, from {versions}", **cases}


def dump(value: Any, indent: str = "") -> str:
    """A list a line."""
    if not isinstance(value, dict):
        return json.dumps(value, separators=(",", ":"))
    fields = [f'{indent} "{key}": {dump(item, indent + " ")}' for key, item in value.items()]
    return "{\n" + ",\n".join(fields) + f"\n{indent}}}"


if __name__ == "__main__":
    RECORD.write_text(dump(record()) + "\n")
