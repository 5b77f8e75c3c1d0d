"""Families with windows, other activations or convolutions, against transformers and peft."""

import json
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from chats import apply, real_template, write_rows
from checkpoints import checkpoint_tensors, relative_error
from families import (
    FULL,
    NOT_IN_GGUF,
    SLIDING,
    TOKENS,
    VOCAB,
    assert_same_logits,
    load,
    random_model,
    their_logits,
    their_loss,
    token_file,
    worst_choice,
)
from peft import LoraConfig, PeftModel, get_peft_model
from program import FP32, ONE
from small_tokenizers import spec_of
from test_training import DEVICES, PLANS
from transformers import AutoTokenizer

USUAL = ("mistral", "gemma3", "lfm2")
UNUSUAL = ("qwen2_window", "qwen3_window", "gemma3_odd", "lfm2_odd", "gelu", "relu2")
CHIPS = ("m1", "m2", "m3", "m4", "m5")
# Two rows, so that nothing may reach across the start of the second.
ROWS, SEQ = 2, 43
STREAM = np.random.default_rng(3).integers(0, VOCAB, ROWS * SEQ + 1)
BYTES = {"vocab_size": 256, "eos_token_id": None}


def backward(model: Any) -> float:
    windows = torch.tensor(STREAM).unfold(0, SEQ + 1, SEQ)
    logits = model(windows[:, :-1]).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
    loss.backward()
    return loss.item()


def train(propane, folder: Path, run: Path, *flags: object) -> Any:
    return propane.json(
        *("train", "--model", folder, "--data", token_file(run.parent, STREAM), "--out", run),
        *("--steps", 1, "--batch-size", ROWS, "--seq-len", SEQ, "--val-fraction", 0),
        *("--no-shuffle", "--clip", 0, "--schedule", "constant", *ONE, *flags),
    )


def assert_same_step(propane, tmp_path: Path, model: Any, device: str, *flags: object) -> None:
    device_flags, loss_bound, gradient_bound = DEVICES[device]
    model.save_pretrained(tmp_path / "model")
    result = train(propane, tmp_path / "model", tmp_path / "run", *device_flags, *flags)
    assert result["loss"] == pytest.approx(backward(model), abs=loss_bound)
    saved = checkpoint_tensors(tmp_path / "run/checkpoint/step-00000001.ckpt")
    assert len(saved) == 3 * len(list(model.parameters()))
    for name, weight in model.named_parameters():
        # A filter is [channels, 1, taps] in PyTorch, and [taps, channels] in a checkpoint.
        want = weight.grad[:, 0].T if weight.dim() == 3 else weight.grad
        # After one step, Adam's first moment is a tenth of the gradient.
        got = 10 * saved[f"first_moments/{name}"]
        assert relative_error(got, want.numpy()) <= gradient_bound, name


@pytest.mark.parametrize(
    ("family", "device"),
    [(family, device) for family in USUAL for device in DEVICES]
    + [(family, device) for family in UNUSUAL for device in ("fp32", "emu-fused")],
)
def test_the_loss_and_every_gradient(propane, tmp_path, family, device):
    assert_same_step(propane, tmp_path, random_model(family), device)


@pytest.mark.parametrize("family", USUAL)
@pytest.mark.parametrize(("chip", "plan"), list(zip(cycle(CHIPS), PLANS, strict=False)))
def test_each_chip_while_recomputing(propane, tmp_path, family, chip, plan):
    flags = ("--chip", chip, "--recompute")
    assert_same_step(propane, tmp_path, random_model(family), f"emu-{plan}", *flags)


@pytest.mark.parametrize("family", USUAL + UNUSUAL)
@pytest.mark.parametrize("device", ["cpu", "emu"])
def test_cached_decoding(propane, tmp_path, family, device):
    model = random_model(family, **BYTES)
    model.save_pretrained(tmp_path)
    made = generate(propane, tmp_path, "--device", device)
    assert_greedy(model, made, 0.05 if device == "emu" else 0)


def generate(propane, folder: Path, *flags: object) -> Any:
    """Both the prompt and what follows it are longer than any window."""
    return propane.json(
        *("generate", "--model", folder, *ONE, "--temperature", 0, "--max-tokens", 25),
        *("--prompt", "Past the end of the first window", "--tokenizer", "bytes", *flags),
    )


def assert_greedy(model: Any, made: Any, slack: float) -> None:
    assert worst_choice(model, made["prompt_ids"], made["ids"]) <= slack


@pytest.mark.parametrize("family", USUAL)
def test_a_window_or_a_filter_changes_the_logits(family):
    """Otherwise these models would pass the tests above with either left out."""
    model = random_model(family)
    if family == "lfm2":
        other = random_model(family)
        other.model.layers[0].conv.conv.weight.data[:, :, 0] = 0
    else:
        other = random_model(family, sliding_window=12)
    assert np.abs(their_logits(other) - their_logits(model)).max() > 0.1


# Each gives the factors on the gains that end the eight branches. In the last two, many branches
# add next to nothing to the stream, and so have tiny gradients.
HUGE_GAINS = {
    "all": [1e5] * 8,
    "growing": [6.5**i for i in range(8)],
    "one": [1, 1, 1, 5e5, 1, 1, 1, 1],
    "alternate": [1, 2e5] * 4,
}


def gemma_with_a_huge_residual_stream(gains: str, **changes: Any) -> Any:
    model = random_model("gemma3", **changes)
    ends = [norm for name, norm in model.named_modules() if ".post_" in name]
    for norm, factor in zip(ends, HUGE_GAINS[gains], strict=True):
        norm.weight.data.add_(1).mul_(factor).sub_(1)
    peaks = []
    hook = model.model.norm.register_forward_pre_hook(lambda _, x: peaks.append(x[0].abs().max()))
    their_logits(model, STREAM[:SEQ] % 256)
    hook.remove()
    assert peaks[0] > 1e6
    return model


@pytest.mark.parametrize("gains", HUGE_GAINS)
@pytest.mark.parametrize("plan", ["fused", "classic"])
def test_gemma_trains_on_the_engine_beyond_fp16(propane, tmp_path, gains, plan):
    assert_same_step(propane, tmp_path, gemma_with_a_huge_residual_stream(gains), f"emu-{plan}")


def test_gemma_resumes_with_the_rescaling_that_it_began_with(propane, tmp_path):
    """The first bound lies just under the threshold, and the first step takes it over."""
    model, base = random_model("gemma3"), tmp_path / "model"
    gain = model.model.layers[0].post_attention_layernorm.weight
    gain.data[:] = 2**14 / len(gain) ** 0.5 - 1.002
    model.save_pretrained(base)
    flags = ("--device", "emu", "--lr", 0.01, "--weight-decay", 0)
    train(propane, base, tmp_path / "whole", *flags, "--steps", 2)
    train(propane, base, tmp_path / "parts", *flags)
    train(propane, base, tmp_path / "parts", *flags, "--steps", 2, "--resume")
    whole, parts = (tmp_path / run / "checkpoint/step-00000002.ckpt" for run in ("whole", "parts"))
    assert whole.read_bytes() == parts.read_bytes()


@pytest.mark.parametrize("gains", HUGE_GAINS)
def test_gemma_evaluates_and_generates_on_the_engine_beyond_fp16(propane, tmp_path, gains):
    model = gemma_with_a_huge_residual_stream(gains, eos_token_id=None)
    model.save_pretrained(tmp_path)
    flags = ("--model", tmp_path, "--device", "emu", *ONE)
    data = ("--data", token_file(tmp_path), "--seq-len", len(TOKENS) - 1)
    assert propane.json("eval", *flags, *data)["loss"] == pytest.approx(their_loss(model), abs=0.02)
    assert_greedy(model, generate(propane, tmp_path, "--device", "emu"), 0.05)


@pytest.mark.parametrize("family", USUAL)
@pytest.mark.parametrize("device", ["fp32", "emu-fused", "emu-classic"])
def test_lora_follows_peft(propane, tmp_path, family, device):
    """After one step B is not zero, so the second step has a gradient for every adapter."""
    flags, loss_bound, gradient_bound = DEVICES[device]
    base, one, two = tmp_path / "base", tmp_path / "one", tmp_path / "two"
    random_model(family).save_pretrained(base)
    lora = ("--lora-rank", 3, "--lr", 5e-3, *flags)
    train(propane, base, one, *lora)
    result = train(propane, base, two, *lora, "--steps", 2)

    model = PeftModel.from_pretrained(load(base), one / "adapter", is_trainable=True).eval()
    assert_same_logits(their_logits(load(one)), their_logits(model))
    assert result["loss"] == pytest.approx(backward(model), abs=loss_bound)
    first = checkpoint_tensors(one / "checkpoint/step-00000001.ckpt")
    second = checkpoint_tensors(two / "checkpoint/step-00000002.ckpt")
    theirs = get_peft_model(load(base), LoraConfig(r=3, target_modules="all-linear"))
    assert len(second) == 3 * sum(weight.requires_grad for weight in theirs.parameters())
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            key = "first_moments/" + name.removeprefix("base_model.model.").replace(".default", "")
            got = 10 * (second[key] - 0.9 * first[key])
            assert relative_error(got, weight.grad.numpy()) <= gradient_bound, name


@pytest.mark.parametrize("family", USUAL)
def test_pefts_adapter_with_trained_tokens_is_read(propane, tmp_path, family):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    random_model(family, **BYTES).save_pretrained(base)
    config = LoraConfig(r=3, target_modules="all-linear", trainable_token_indices=[ord("e")])
    model = get_peft_model(load(base), config).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = 0.1 * torch.randn_like(weight)
    model.save_pretrained(adapter, save_embedding_layers=False)
    assert_greedy(model, generate(propane, base, "--adapter", adapter, *FP32), 0)


def test_an_adapter_knows_its_gemma_in_bf16(propane, tmp_path):
    """Rounding w is not the same as rounding the gain 1 + w."""
    model, base, narrow = random_model("gemma3", **BYTES), tmp_path / "base", tmp_path / "narrow"
    model.save_pretrained(base)
    model.to(torch.bfloat16).save_pretrained(narrow)
    data = ("--data", token_file(tmp_path, STREAM % 256), "--seq-len", SEQ, "--steps", 1)
    propane.run(
        "train", "--model", base, *data, "--out", tmp_path / "run", "--lora-rank", 2, "--lr", 0
    )
    assert_greedy(load(narrow), generate(propane, narrow, "--adapter", tmp_path / "run", *FP32), 0)


@pytest.mark.parametrize(
    ("family", "changes", "words"),
    [
        *((family, {}, field) for family, field in NOT_IN_GGUF.items()),
        ("gemma3", {"query_pre_attn_scalar": 7}, "query_pre_attn_scalar"),
        ("gemma3", {"layer_types": [SLIDING, FULL, FULL, FULL]}, "even steps"),
        ("gemma3", {"sliding_window_pattern": 6}, "without full attention"),
        ("lfm2", {"full_attn_idxs": None}, "without a convolution"),
    ],
)
def test_gguf_refuses_by_name(propane, tmp_path, family, changes, words):
    random_model(family, **changes).save_pretrained(tmp_path)
    command = ("export", "--model", tmp_path, "--format", "gguf", "--out", tmp_path / "m.gguf")
    said = propane.run(*command, status=2).stderr
    assert words in said
    assert "--format hf" in said


def test_gemma_learns_to_end_its_turn(propane, tmp_path):
    base, run, spec = tmp_path / "base", tmp_path / "run", spec_of("gemma")
    random_model("gemma3", vocab_size=1536, eos_token_id=2).save_pretrained(base)
    settings = {"tokenizer_class": "GemmaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
    (base / "tokenizer.json").write_text(json.dumps(spec))
    (base / "tokenizer_config.json").write_text(json.dumps(settings))
    (base / "chat_template.jinja").write_text(real_template("gemma3.jinja"))
    asked = [{"role": "user", "content": "Who  are\n\nyou?"}]
    row = {"messages": [*asked, {"role": "assistant", "content": "The  software"}]}
    rows = write_rows(tmp_path / "rows.jsonl", [row])
    ours = propane.json("tokenize", "--model", base, "--rows", rows)["rows"][0]
    assert ours["ids"] == apply(AutoTokenizer.from_pretrained(base), row)["input_ids"]

    propane.run(
        *("train", "--model", base, "--data", rows, "--out", run, "--mask-prompt", *FP32, *ONE),
        *("--steps", 30, "--batch-size", 1, "--lr", 5e-3, "--val-fraction", 0),
    )
    tokenizer = AutoTokenizer.from_pretrained(run)
    prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
    made = load(run).generate(**prompt, max_new_tokens=20, do_sample=False)
    assert tokenizer.decode(made[0]).endswith("model\nThe  software<end_of_turn>")
    text = tokenizer.decode(prompt["input_ids"][0])
    said = propane.json("generate", "--model", run, "--prompt", text, "--temperature", 0)
    assert said["text"] == "The  software"
