"""Adapters mean what they mean to peft and mlx-lm, and are applied only to their own base."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import safetensors.numpy
import torch
from families import (
    add_fields,
    assert_same_logits,
    greedy,
    load,
    random_model,
    their_logits,
    their_loss,
    token_file,
    worst_choice,
)
from peft import LoraConfig, PeftModel, get_peft_model
from program import FP32, Propane
from test_generation import BYTES, GREEDY, PROMPT

IDS = list(PROMPT.encode())
TOKENS = 20


def generate(propane: Propane, base: Path, adapter: Path, *flags: object, status: int = 0) -> Any:
    command = ("generate", "--model", base, "--adapter", adapter, "--prompt", PROMPT, *GREEDY)
    command += ("--max-tokens", TOKENS, *BYTES, *flags)
    return propane.json(*command)["ids"] if status == 0 else propane.run(*command, status=2).stderr


def save_with_peft(folder: Path, family: str, **options: Any) -> Any:
    """Saves a base and an adapter in which every value matters, and loads them as a user would."""
    base = random_model(family, eos_token_id=None)
    base.save_pretrained(folder / "base")
    options = {"r": 4, "target_modules": "all-linear", "fan_in_fan_out": "gpt2" in family} | options
    model = get_peft_model(base, LoraConfig(**options))
    for name, weight in model.named_parameters():
        if "lora_B" in name or "tokens_delta" in name:
            weight.data = (0.1 if "lora_B" in name else 0.5) * torch.randn_like(weight)
    model.save_pretrained(folder / "adapter")
    return PeftModel.from_pretrained(load(folder / "base"), folder / "adapter")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama2", {"alpha_pattern": {"^model.layers.0.self_attn.v_proj": 64}}),
        ("llama2", {"rank_pattern": {r"1\.mlp\.(up|gate)_proj": 7, "[kv]_proj": 2}}),
        ("llama2", {"init_lora_weights": "orthogonal"}),
        ("llama2", {"init_lora_weights": "mica"}),
        ("llama2", {"trainable_token_indices": [110, 32]}),
        ("llama2", {"trainable_token_indices": {"embed_tokens": [32], "lm_head": [9, 7, 200]}}),
        ("smollm2", {"trainable_token_indices": [110, 32, 7]}),
        ("gpt2", {"trainable_token_indices": {"wte": [110, 32, 7]}}),
    ],
)
def test_a_setting_means_what_it_does_to_peft(propane, tmp_path, family, options):
    model = save_with_peft(tmp_path, family, **options)
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    assert generate(propane, base, adapter) == greedy(model, IDS, TOKENS)
    assert worst_choice(model, IDS, generate(propane, base, adapter, "--device", "emu")) < 0.25

    both = ("--model", base, "--adapter", adapter)
    scoring = ("eval", *both, "--data", token_file(tmp_path, IDS), "--seq-len", len(IDS) - 1)
    loss = their_loss(model, IDS)
    assert propane.json(*scoring, "--precision", "fp32")["loss"] == pytest.approx(loss, abs=2e-5)
    assert propane.json(*scoring, "--device", "emu")["loss"] == pytest.approx(loss, abs=0.02)
    propane.run("export", *both, "--format", "hf", "--out", tmp_path / "merged")
    assert_same_logits(their_logits(load(tmp_path / "merged"), IDS), their_logits(model, IDS))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama2", {"lora_alpha": 7, "r": 3}),
        ("llama2", {"layers_to_transform": [1], "target_modules": ["v_proj"], "use_rslora": True}),
        ("gpt2", {"trainable_token_indices": {"wte": [110, 32, 7]}}),
    ],
)
def test_training_goes_on_as_it_would_in_peft(propane, tmp_path, family, options):
    save_with_peft(tmp_path, family, **options)
    base, run, tokens = tmp_path / "base", tmp_path / "run", np.arange(49) * 7 % 256
    data = token_file(tmp_path, tokens)
    result = propane.json(
        *("train", "--model", base, "--adapter", tmp_path / "adapter", "--out", run, *FP32),
        *("--data", data, "--val-data", data, "--seq-len", 48, "--batch-size", 1, "--steps", 3),
        *("--lr", 1e-3, "--schedule", "constant", "--weight-decay", 0, "--clip", 0, "--no-merge"),
    )
    model = PeftModel.from_pretrained(load(base), tmp_path / "adapter", is_trainable=True).eval()
    assert result["initial_val_loss"] == pytest.approx(their_loss(model, tokens), abs=1e-4)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, betas=(0.9, 0.95))
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.tensor(tokens)[None], labels=torch.tensor(tokens)[None]).loss.backward()
        optimizer.step()
    assert result["val_loss"] < result["initial_val_loss"] - 0.01
    assert result["val_loss"] == pytest.approx(their_loss(model, tokens), abs=1e-3)
    for saved in ("adapter", "best"):
        ours = PeftModel.from_pretrained(load(base), run / saved)
        assert result["val_loss"] == pytest.approx(their_loss(ours, tokens), abs=1e-4)


def test_the_first_pattern_in_the_file_wins(propane: Propane, tmp_path: Path):
    save_with_peft(tmp_path, "llama2")
    base, adapter, seen = tmp_path / "base", tmp_path / "adapter", []
    for pattern in ({"v_proj": 64, ".*_proj": 1}, {".*_proj": 1, "v_proj": 64}):
        add_fields(adapter / "adapter_config.json", alpha_pattern=pattern)
        seen.append(greedy(PeftModel.from_pretrained(load(base), adapter), IDS, TOKENS))
        assert generate(propane, base, adapter) == seen[-1]
    assert seen[0] != seen[1]


def test_what_is_more_than_plain_lora_is_refused_by_name(propane: Propane, tmp_path: Path):
    save_with_peft(tmp_path, "llama2")
    config = tmp_path / "adapter/adapter_config.json"
    plain = config.read_text()
    starts = ("pissa_niter_4", "OLoRA", "corda", "astra", "loftq", "lora_ga", "not_yet_invented")
    for field, value in (
        *(("init_lora_weights", start) for start in starts),
        ("use_not_yet_invented", True),
        ("kasa_config", {"beta": 1}),
        ("alora_invocation_tokens", [1]),
        ("layer_replication", [[0, 2]]),
        ("alpha_pattern", {"(": 1}),
    ):
        config.write_text(plain)
        add_fields(config, **{field: value})
        assert field in generate(propane, tmp_path / "base", config.parent, status=2)


@pytest.mark.parametrize(
    ("family", "module"), [("qwen3", "model.layers.1.mlp.up_proj"), ("gpt2", "h.1.attn.c_attn")]
)
def test_an_adapter_of_mlx_lm_adds_scale_times_x_a_b(propane, tmp_path, family, module):
    model = random_model(family, eos_token_id=None)
    model.save_pretrained(tmp_path / "base")
    without = greedy(model, IDS, TOKENS)
    gpt2 = family == "gpt2"
    weight = model.get_submodule("transformer." * gpt2 + module).weight.data
    by_input = weight if gpt2 else weight.T
    a, b = 0.1 * torch.randn(len(by_input), 3), 0.1 * torch.randn(3, by_input.shape[1])
    by_input += 20 * a @ b

    name, adapter = "model." * gpt2 + module, tmp_path / "adapters"
    adapter.mkdir()
    tensors = {f"{name}.lora_a": a.numpy(), f"{name}.lora_b": b.numpy()}
    safetensors.numpy.save_file(tensors, adapter / "adapters.safetensors")
    config = adapter / "adapter_config.json"
    settings = {"rank": 3, "scale": 20.0, "dropout": 0.0}
    config.write_text(json.dumps({"num_layers": 1, "lora_parameters": settings}))
    assert generate(propane, tmp_path / "base", adapter) == greedy(model, IDS, TOKENS) != without
    add_fields(config, fine_tune_type="dora")
    assert "mlx_lm.fuse" in generate(propane, tmp_path / "base", adapter, status=2)


def test_an_adapter_takes_its_base_in_any_files_and_no_other(propane: Propane, tmp_path: Path):
    model, run = random_model("llama2", eos_token_id=None), tmp_path / "run"
    model.save_pretrained(tmp_path / "base")
    propane.run(
        *("train", "--model", tmp_path / "base", "--data", token_file(tmp_path), "--out", run),
        *("--lora-rank", 2, "--steps", 2, "--seq-len", 16, "--val-fraction", 0),
    )
    want = generate(propane, tmp_path / "base", run)
    model.save_pretrained(tmp_path / "shards", max_shard_size="100KB")
    assert generate(propane, tmp_path / "shards", run) == want
    load(tmp_path / "base").bfloat16().save_pretrained(tmp_path / "narrow")
    generate(propane, tmp_path / "narrow", run)

    model.model.layers[1].mlp.up_proj.weight.data *= 1.001
    model.save_pretrained(tmp_path / "base")
    assert "trained on other weights" in generate(propane, tmp_path / "base", run, status=2)
    # Without its fingerprint, it is as another tool's.
    file = run / "adapter/adapter_model.safetensors"
    tensors = {name: np.array(w) for name, w in safetensors.numpy.load_file(file).items()}
    safetensors.numpy.save_file(tensors, file)
    generate(propane, tmp_path / "base", run)
