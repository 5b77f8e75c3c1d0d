"""From a hub name and chats to a model, as a user would."""

import json

import pytest
from chats import PLAIN, check_rows, real_template, write_rows
from hub_names import SMOLLM2
from transformers import AutoModelForCausalLM, AutoTokenizer


def test_downloads_by_name_into_an_empty_cache(propane, tmp_path, monkeypatch):
    name = "distilbert/distilgpt2"
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("HF_HUB_DISABLE_PROGRESS_BARS")
    command = ["generate", "--model", name, "--prompt", "One, two,", "--max-tokens", 2]
    first = propane.run(*command, "--temperature", 0, "--json")
    assert f"downloading {name}/model.safetensors" in first.stderr

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    ids = propane.json(*command, "--temperature", 0)["ids"]
    assert ids == json.loads(first.stdout)["ids"]

    our_cache = {"cache_dir": tmp_path / "cache", "local_files_only": True}
    prompt = AutoTokenizer.from_pretrained(name, **our_cache)("One, two,", return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(name, **our_cache)
    assert model.generate(**prompt, max_new_tokens=2, do_sample=False)[0, -2:].tolist() == ids


def test_gpt2_rows_end_with_its_eos(propane, gpt2, tmp_path):
    data = write_rows(tmp_path / "a.jsonl", [{"prompt": "One, two,", "completion": " three"}])
    row = propane.json("tokenize", "--rows", "--mask-prompt", "--model", gpt2, data)["rows"][0]
    tokenizer = AutoTokenizer.from_pretrained(gpt2)
    assert row["ids"] == [*tokenizer.encode("One, two, three"), tokenizer.eos_token_id]
    assert row["mask"] == [0, 0, 0, 0, 1, 1]


@pytest.mark.usefixtures("smollm2")
def test_smollm2_chats_equal_transformers(propane, tmp_path):
    data = write_rows(tmp_path / "chats.jsonl", PLAIN)
    found = propane.json("tokenize", "--rows", "--mask-prompt", "--model", SMOLLM2, data)["rows"]
    marked = real_template("smollm2_training.jinja")
    check_rows(found, AutoTokenizer.from_pretrained(SMOLLM2), PLAIN, marked)
