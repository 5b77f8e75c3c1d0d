"""Tokenizers trained here in each family's configuration, against the tokenizers library."""

import json
import re
from array import array
from pathlib import Path

import pytest
from small_tokenizers import FAMILIES, VARIATIONS, with_pattern
from tokenizer_checks import SAMPLES, assert_same, check_runs, check_samples, run_tokenizer
from tokenizers import Tokenizer, models


def save(name: str, folder: Path) -> Path:
    path = folder / "tokenizer.json"
    (FAMILIES | VARIATIONS)[name]().save(str(path))
    return path


@pytest.mark.parametrize("name", FAMILIES | VARIATIONS)
def test_ids_offsets_and_decoded_text(propane, tmp_path, name):
    check_samples(propane.path, save(name, tmp_path), tmp_path)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_megabyte_of_one_character(propane, tmp_path, name):
    check_runs(propane, save(name, tmp_path), tmp_path)


def test_merges_spelled_as_strings(propane, tmp_path):
    path = save("gpt2", tmp_path)
    spec = json.loads(path.read_text())
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    path.write_text(json.dumps(spec))
    check_samples(propane.path, path, tmp_path)


@pytest.mark.parametrize(
    "pattern",
    [
        r"\p{Han}+|\P{Han}+",
        r"[\p{Hiragana}\p{Katakana}]+|\p{^Latin}{2}|\p{Lu}\p{Ll}*",
        r"[0-9]{,3}\.|\{|{ 1}|a{,}|.{2,3}?",
        r"(?m:\..{2})|(?<=a)\x62|[\x{4e00}-\x{9fff}]++|\s+$|\A.",
    ],
)
def test_patterns_that_pcre2_spells_otherwise(propane, tmp_path, pattern):
    with_pattern(pattern).save(str(tmp_path / "tokenizer.json"))
    check_samples(propane.path, tmp_path / "tokenizer.json", tmp_path)


def test_every_old_character_is_normalized_and_split_alike(propane, tmp_path):
    """The libraries know different versions of Unicode, but all of them know 3.2."""
    from unicodedata import ucd_3_2_0 as old

    known = (c for c in map(chr, range(0x3400)) if old.category(c) != "Cn")
    text = "".join(f"a{c}{c} 1{c}\u0323," for c in known)
    path = save("qwen", tmp_path)
    got = run_tokenizer(propane.path, path, {"all": text}, tmp_path)["all"]
    assert_same(got["ids"], Tokenizer.from_file(str(path)).encode(text).ids, "ids")
    assert got["same_when_cut"]


@pytest.mark.parametrize("model", [models.WordPiece, models.Unigram, models.WordLevel])
def test_other_models_are_refused_by_name(propane, tmp_path, model):
    path = tmp_path / "tokenizer.json"
    Tokenizer(model()).save(str(path))
    error = propane.run("tokenize", "--tokenizer", path, __file__, status=2).stderr
    assert re.search(f'tokenizer.json: model.type is "{model.__name__}"', error)


def test_a_large_corpus_is_cached_with_the_ids_of_the_whole(propane, tmp_path, monkeypatch):
    """With 152K ids, as Qwen has, and saved as Windows saves text."""
    spec = json.loads(FAMILIES["qwen"]().to_str())
    shift = 150_000
    vocab = {token: token_id + shift for token, token_id in spec["model"]["vocab"].items()}
    spec["model"]["vocab"] = {f"unused {i}": i for i in range(shift)} | vocab
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(spec))
    page = "<|endoftext|>".join(SAMPLES.values()).replace("\r", "") + "<|endoftext|>"
    copies = (5 << 20) // len(page.encode())
    (tmp_path / "book.txt").write_bytes((page * copies).replace("\n", "\r\n").encode("utf-16"))

    # The model has no rows for the added tokens, which ends the run once they are cached.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    config = {"model_type": "gpt2", "n_embd": 8, "n_layer": 1, "n_head": 1}
    model = tmp_path / "config.json"
    model.write_text(json.dumps(config | {"vocab_size": len(spec["model"]["vocab"])}))
    flags = ["--model", model, "--tokenizer", path, "--data", tmp_path / "book.txt"]
    for is_first in (True, False):
        messages = propane.run("eval", *flags, status=2).stderr
        assert "outside the model's vocabulary" in messages
        assert ("tokenizing" in messages) == is_first
    (cached,) = (tmp_path / "cache/propane/tokens").iterdir()
    want = Tokenizer.from_file(str(path)).encode(page).ids * copies
    assert_same(array("i", cached.read_bytes()[:-8]).tolist(), want, "ids")


@pytest.mark.parametrize("name", ["llama3", "llama2"])
@pytest.mark.parametrize("prompt", ["", "The software is"])
def test_generation_starts_stops_and_reads_as_in_transformers(propane, tmp_path, name, prompt):
    import reference
    import torch
    from families import greedy

    tokenizer = Tokenizer.from_file(str(save(name, tmp_path)))
    config = reference.config_of("llama", tied=False) | {"vocab_size": tokenizer.get_vocab_size()}
    model = reference.make_model(config)
    # Only whole characters, since the library repairs broken ones in more than one way.
    with torch.no_grad():
        for token_id in range(config["vocab_size"]):
            model.lm_head.weight[token_id] *= "\ufffd" not in tokenizer.decode([token_id])
    start = tokenizer.encode(prompt).ids

    model.generation_config.eos_token_id = [0, greedy(model, start, 20)[12]]
    model.save_pretrained(tmp_path)
    want = greedy(model, start, 20)
    assert 1 < len(want) <= 13

    flags = ["--prompt", prompt, "--max-tokens", 20, "--temperature", 0]
    got = propane.json("generate", "--model", tmp_path, *flags)
    assert got["ids"] == want
    assert prompt + got["text"] == tokenizer.decode(
        start[1:] + want[:-1], skip_special_tokens=False
    )
