"""What the fields of config.json mean, and which of them a save keeps, against transformers."""

import json

import pieces
import pytest
import torch
import transformers
from checkpoints import checkpoint_tensors
from families import (
    FAMILIES,
    LLAMA3_ROPE,
    TOKENS,
    VOCAB,
    YARN,
    add_fields,
    assert_same_logits,
    load,
    our_logits,
    random_model,
    their_logits,
    token_file,
    worst_choice,
)

ORIGINAL = "original_max_position_embeddings"
ROPES = {
    "yarn_with_kept_pairs": {"rope_scaling": {"type": "yarn", "factor": 8, ORIGINAL: 1024}},
    "yarn_betas": {"rope_scaling": YARN | {"beta_fast": 2, "beta_slow": 0.25, "truncate": False}},
    "yarn_attention_factor": {"rope_scaling": YARN | {"attention_factor": 0.7}},
    "yarn_mscale": {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}},
    "yarn_without_original": {"rope_scaling": {"type": "yarn", "factor": 2}},
    "yarn_outer_original": {"rope_scaling": YARN, ORIGINAL: 64},
    "llama3_outer_original": {"rope_scaling": LLAMA3_ROPE, ORIGINAL: 16},
    "inner_theta": {"rope_parameters": {"rope_theta": 900.0}},
}


@pytest.mark.parametrize("case", ROPES)
def test_rope_is_read_and_saved_as_transformers_means_it(propane, tmp_path, case):
    folder, out = tmp_path / "model", tmp_path / "out"
    random_model("llama2").save_pretrained(folder)
    add_fields(
        folder / "config.json", **{"rope_parameters": None, "rope_theta": 50.0} | ROPES[case]
    )
    want = their_logits(load(folder))
    assert_same_logits(our_logits(propane, folder, tmp_path), want)
    propane.run("export", "--model", folder, "--format", "hf", "--out", out)
    assert_same_logits(their_logits(load(out)), want)


@pytest.mark.parametrize("device", ["cpu", "emu"])
def test_yarn_holds_beside_the_cache(propane, tmp_path, device):
    model = random_model("yarn", vocab_size=256, eos_token_id=None)
    model.save_pretrained(tmp_path)
    made = propane.json(
        *("generate", "--model", tmp_path, "--device", device, "--threads", 1),
        *("--prompt", "Past its first sixteen positions", "--max-tokens", 20, "--temperature", 0),
    )
    assert len(made["ids"]) == 20
    assert worst_choice(model, made["prompt_ids"], made["ids"]) <= (0.05 if device == "emu" else 0)


def one_step(propane, folder, run, *flags):
    propane.run(
        *("train", "--model", folder, "--data", token_file(run.parent), "--out", run, *flags),
        *("--steps", 1, "--batch-size", 1, "--seq-len", len(TOKENS) - 1, "--val-fraction", 0),
    )


@pytest.mark.parametrize(("device", "bound"), [("cpu", 1e-3), ("emu", 0.05)])
def test_yarn_has_pytorchs_gradients(propane, tmp_path, device, bound):
    model, ids = random_model("yarn"), torch.tensor(TOKENS)[None]
    model.save_pretrained(tmp_path / "model")
    model(ids, labels=ids).loss.backward()
    flags = ("--device", device, "--clip", 0, *(("--precision", "fp32") if device == "cpu" else ()))
    one_step(propane, tmp_path / "model", tmp_path / "run", *flags)
    saved = checkpoint_tensors(tmp_path / "run/checkpoint/step-00000001.ckpt")
    for name, weight in model.named_parameters():
        # After one step, Adam's first moment is a tenth of the gradient.
        error = 10 * torch.tensor(saved[f"first_moments/{name}"]) - weight.grad
        assert error.norm() <= bound * weight.grad.norm(), name


def test_gguf_refuses_a_yarn_that_it_cannot_hold(propane, tmp_path):
    random_model("yarn", rope_scaling=YARN | {"beta_fast": 2}).save_pretrained(tmp_path)
    command = ("export", "--model", tmp_path, "--format", "gguf", "--out", tmp_path / "m.gguf")
    assert "beta_fast" in propane.run(*command, status=2).stderr


@pytest.mark.parametrize(
    "family", ["llama2", "qwen2", "qwen3", "gpt2", "mistral", "gemma3", "lfm2"]
)
def test_a_new_model_takes_all_that_transformers_writes(propane, tmp_path, family):
    config = transformers.AutoConfig.for_model(**FAMILIES[family] | {"vocab_size": VOCAB})
    config.to_json_file(tmp_path / "new.json", use_diff=False)
    propane.run("plan", "--model", tmp_path / "new.json")
    add_fields(tmp_path / "new.json", num_kv_heads=1)
    assert "num_kv_heads" in propane.run("plan", "--model", tmp_path / "new.json", status=2).stderr


def test_a_trained_gpt2_keeps_its_dropout(propane, tmp_path):
    folder, run = tmp_path / "model", tmp_path / "run"
    random_model("gpt2", attn_pdrop=0.25, embd_pdrop=0.0).save_pretrained(folder)
    one_step(propane, folder, run)
    config = load(run).config
    assert (config.attn_pdrop, config.embd_pdrop, config.resid_pdrop) == (0.25, 0, 0.1)


def test_sampling_settings_outlive_a_new_generation_config(propane, tmp_path):
    folder, run, data = tmp_path / "model", tmp_path / "run", tmp_path / "rows.jsonl"
    random_model("llama2").save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    add_fields(folder / "config.json", do_sample=True, top_k=3)
    (tmp_path / "tokenizer.bin").write_bytes(pieces.tokenizer_bin())
    data.write_text(json.dumps({"prompt": "a", "completion": "b"}) + "\n")
    propane.run(
        *("train", "--model", folder, "--data", data, "--tokenizer", tmp_path / "tokenizer.bin"),
        *("--out", run, "--steps", 1, "--batch-size", 1, "--val-fraction", 0),
    )
    settings = load(run).generation_config
    assert (settings.do_sample, settings.top_k) == (True, 3)


def test_a_name_may_not_be_both_a_preset_and_a_folder(propane, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny").mkdir()
    propane.run("plan", "--model", "tiny")  # An empty folder is no model.
    random_model("llama2").save_pretrained("tiny")
    command = ("export", "--format", "hf", "--out", "copy", "--model")
    assert "give ./tiny" in propane.run(*command, "tiny", status=2).stderr
    propane.run(*command, "./tiny")
    assert json.loads((tmp_path / "copy/config.json").read_text())["vocab_size"] == VOCAB
