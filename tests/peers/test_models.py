"""Hugging Face folders of every family, in and out, against transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from families import (
    FAMILIES,
    POSITIONS,
    TOKENS,
    VOCAB,
    assert_same_logits,
    load,
    our_logits,
    random_model,
    their_logits,
    their_loss,
    token_file,
)
from program import FP32, Propane
from safetensors.torch import load_file, save_file


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_has_transformers_logits_and_loss(propane: Propane, tmp_path: Path, family: str):
    model, folder = random_model(family), tmp_path / "model"
    model.save_pretrained(folder)
    want = their_logits(model)
    assert_same_logits(our_logits(propane, folder, tmp_path), want)

    data = ("--model", folder, "--data", token_file(tmp_path), "--seq-len", len(TOKENS) - 1)
    loss = their_loss(model)
    assert propane.json("eval", *data, *FP32)["loss"] == pytest.approx(loss, abs=2e-5)
    assert propane.json("eval", *data, "--device", "emu")["loss"] == pytest.approx(loss, abs=0.02)

    # The export's config is spelled as transformers 4 spells it.
    propane.run("export", "--model", folder, "--format", "hf", "--out", tmp_path / "out")
    np.testing.assert_array_equal(their_logits(load(tmp_path / "out")), want)
    assert_same_logits(our_logits(propane, tmp_path / "out", tmp_path), want)
    name = "generation_config.json"
    assert (tmp_path / "out" / name).read_bytes() == (folder / name).read_bytes()


@pytest.mark.parametrize("family", ["qwen2", "gpt2", "gemma3", "lfm2"])
@pytest.mark.parametrize(("dtype", "flag"), [(torch.float16, "f16"), (torch.bfloat16, "bf16")])
def test_narrow_types_in_shards(propane: Propane, tmp_path: Path, family, dtype, flag):
    wide, shards, out = tmp_path / "wide", tmp_path / "shards", tmp_path / "out"
    model = random_model(family)
    model.save_pretrained(wide)
    model.to(dtype).save_pretrained(shards, max_shard_size="100KB")
    assert len(list(shards.glob("*.safetensors"))) > 2
    want = their_logits(load(shards))
    assert_same_logits(our_logits(propane, shards, tmp_path), want)

    propane.run("export", "--model", wide, "--format", "hf", "--dtype", flag, "--out", out)
    assert {tensor.dtype for tensor in load_file(out / "model.safetensors").values()} == {dtype}
    np.testing.assert_array_equal(their_logits(load(out)), want)


def test_gpt2_as_openai_published_it(propane: Propane, tmp_path: Path):
    model, folder = random_model("gpt2"), tmp_path / "model"
    model.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    tensors = {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
    tensors["h.0.attn.bias"] = torch.ones(1, 1, POSITIONS, POSITIONS, dtype=torch.bool).tril()
    tensors["h.1.attn.masked_bias"] = torch.tensor(-1e4)
    tensors["lm_head.weight"] = tensors["wte.weight"].clone()
    save_file(tensors, folder / "model.safetensors")
    assert_same_logits(our_logits(propane, folder, tmp_path), their_logits(model))


def test_gpt2_stays_within_its_positions(propane: Propane, tmp_path: Path):
    folder, run = tmp_path / "model", tmp_path / "run"
    random_model("gpt2").save_pretrained(folder)
    data = ("--data", token_file(tmp_path, np.tile(TOKENS, 9)))
    for command in (("eval", *data), ("train", *data, "--out", run), ("plan",)):
        said = propane.run(*command, "--model", folder, "--seq-len", POSITIONS + 1, status=2).stderr
        assert f"only {POSITIONS} tokens" in said
    assert not run.exists()

    generate = ("generate", "--model", folder, "--prompt", "abcd", "--tokenizer", "bytes")
    propane.run(*generate, "--max-tokens", POSITIONS, "--context", POSITIONS + 1, status=2)


@pytest.mark.parametrize("family", ["biases", "gpt2", "gemma3", "lfm2_odd"])
def test_training_with_a_residual_scale_starts_from_the_same_model(
    propane: Propane, tmp_path: Path, family: str
):
    model, folder, run = random_model(family), tmp_path / "model", tmp_path / "run"
    model.save_pretrained(folder)
    result = propane.json(
        *("train", "--model", folder, "--data", token_file(tmp_path), "--out", run, *FP32),
        *("--steps", 1, "--batch-size", 1, "--seq-len", len(TOKENS) - 1, "--val-fraction", 0),
        *("--lr", 1e-12, "--residual-scale", 0.3),
    )
    assert result["loss"] == pytest.approx(their_loss(model), abs=2e-5)
    assert_same_logits(their_logits(load(run)), their_logits(model))


@pytest.mark.parametrize("family", ["gpt2", "gemma3", "lfm2"])
def test_a_random_model_starts_as_transformers_does(propane: Propane, tmp_path: Path, family: str):
    config, out = tmp_path / "config.json", tmp_path / "out"
    config.write_text(json.dumps(FAMILIES[family] | {"vocab_size": VOCAB}))
    propane.run("export", "--model", config, "--format", "hf", "--out", out)
    ours = load(out)
    torch.manual_seed(0)
    theirs = dict(type(ours)(ours.config).named_parameters())
    for name, weight in ours.named_parameters():
        assert weight.mean().item() == pytest.approx(theirs[name].mean().item(), abs=2e-3), name
        assert weight.std().item() == pytest.approx(theirs[name].std().item(), rel=0.1), name
