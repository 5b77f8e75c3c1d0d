"""llama.cpp gives an exported file's text the ids that propane does, and stops where it does."""

import json
import re

import pytest
from small_tokenizers import added, save_model, spec_of
from tokenizer_checks import SAMPLES, assert_same

TEXT = "".join(SAMPLES[name] for name in ("code", "digits", "cjk", "emoji", "accents"))
TEXT += "".join(f"a{t}b {t} c{t}\n{t}{t}" for t in ("</s>", "<|im_end|>", "<gap>", "    "))


def export(propane, model, name="model.gguf", status=0):
    flags = ["--model", model, "--format", "gguf", "--out", model / name]
    error = propane.run("export", *flags, status=status).stderr
    return error if status else model / name


def with_added(name, *tokens):
    spec = spec_of(name)
    spec["added_tokens"] += [{"id": 0} | token for token in tokens]
    return spec


def without_ignore_merges():
    spec = spec_of("llama3")
    spec["model"]["ignore_merges"] = False
    return spec


def with_ordinary_end(name):
    """Qwen's vocabulary has "</s>" as an ordinary token."""
    spec = spec_of(name)
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["content"] != "</s>"]
    spec["model"]["vocab"].setdefault("</s>", len(spec["model"]["vocab"]))
    return spec


def with_missing_merge():
    spec = spec_of("llama2")
    spec["model"]["vocab"]["Ωq"] = len(spec["model"]["vocab"])
    spec["model"]["vocab"]["Ω"] = len(spec["model"]["vocab"])
    return spec


AGREE = {
    **{
        name: lambda name=name: spec_of(name)
        for name in ("gpt2", "smollm2", "llama3", "qwen", "llama2", "gemma")
    },
    "no-ignore-merges": without_ignore_merges,
    "ordinary-end": lambda: with_ordinary_end("qwen"),
    "runs-of-spaces": lambda: with_added(
        "gpt2", *(added(" " * n, special=False) for n in (2, 3, 5))
    ),
    "added-to-pieces": lambda: with_added("llama2", added("<gap>", special=False)),
}
REFUSED = {
    "lstrip": lambda: with_added("gpt2", added("<gap>", lstrip=True)),
    "rstrip": lambda: with_added("gpt2", added("<gap>", rstrip=True)),
    "single_word": lambda: with_added("gpt2", added("<gap>", single_word=True)),
    "normalized": lambda: with_added("llama2", added("<gap>", normalized=True)),
    'overlap in the text "<a|bc>"': lambda: with_added("gpt2", added("<a|"), added("|bc>")),
    'overlap in the text "<gap>"': lambda: with_added(
        "gpt2", added("ga"), added("<gap>", normalized=True)
    ),
    "space after a special token": lambda: spec_of("llama2-metaspace"),
    "ordinary token </s>": lambda: with_ordinary_end("llama2"),
    "never make the token": with_missing_merge,
}


@pytest.mark.parametrize("name", AGREE)
def test_ids(propane, llama_cpp, tmp_path, name):
    model = save_model(propane, tmp_path / "model", {"tokenizer": AGREE[name]()})
    (tmp_path / "text.txt").write_text(TEXT)
    ours = propane.json("tokenize", "--model", model, tmp_path / "text.txt")["ids"]
    # llama.cpp has rules of its own for a model whose name holds "phi3".
    assert_same(llama_cpp.tokenize(export(propane, model, "delphi3.gguf"), TEXT), ours, "ids")


@pytest.mark.parametrize("words", REFUSED)
def test_what_llama_cpp_would_read_otherwise_is_refused(propane, tmp_path, words):
    model = save_model(propane, tmp_path / "model", {"tokenizer": REFUSED[words]()})
    assert words in export(propane, model, status=2).replace(str(model), "")


def test_the_remedy_for_metaspace_works(propane, llama_cpp, tmp_path):
    settings = {"tokenizer_class": "LlamaTokenizer", "legacy": True}
    files = {"tokenizer": spec_of("llama2-metaspace"), "tokenizer_config": settings}
    model = save_model(propane, tmp_path / "model", files)
    (tmp_path / "text.txt").write_text(TEXT)
    ours = propane.json("tokenize", "--model", model, tmp_path / "text.txt")["ids"]
    assert_same(llama_cpp.tokenize(export(propane, model), TEXT), ours, "ids")


def test_gemmas_runs_of_spaces_are_written_as_spaces(propane, llama_cpp, tmp_path):
    model = save_model(propane, tmp_path / "model", {"tokenizer": spec_of("gemma")})
    flags = ["--model", export(propane, model), "--prompt", "    ", "--log-disable"]
    assert "'    '" in llama_cpp.run("llama-tokenize", *flags)


def their_ends(llama_cpp, gguf):
    log = llama_cpp.log("llama-tokenize", "--model", gguf, "--prompt", "a")
    return {int(found) for found in re.findall(r"EOG token += (\d+)", log)}


def test_every_end_token_is_recorded(propane, llama_cpp, tmp_path):
    files = {"tokenizer": spec_of("llama2"), "generation_config": {"eos_token_id": [2, 700, 800]}}
    model = save_model(propane, tmp_path / "model", files, eos_token_id=2)
    assert their_ends(llama_cpp, export(propane, model)) == {2, 700, 800}
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 7, 8, 9]}))
    assert "GGUF holds three" in export(propane, model, "more.gguf", status=2)


def test_a_model_with_no_end_stops_at_no_text(propane, llama_cpp, tmp_path):
    gguf = tmp_path / "tiny.gguf"
    propane.run("export", "--model", "tiny", "--format", "gguf", "--out", gguf)
    assert their_ends(llama_cpp, gguf) == {0xFF}


def test_a_prompt_gets_no_eos(propane, llama_cpp, tmp_path):
    spec = spec_of("llama2")
    frame = spec["post_processor"]
    frame["single"].append({"SpecialToken": {"id": "</s>", "type_id": 0}})
    frame["special_tokens"]["</s>"] = {"id": "</s>", "ids": [2], "tokens": ["</s>"]}
    model = save_model(propane, tmp_path / "model", {"tokenizer": spec})
    ours = propane.json("generate", "--model", model, "--prompt", "the", "--max-tokens", 1)
    flags = ["--model", export(propane, model), "--prompt", "the", "--ids", "--log-disable"]
    assert json.loads(llama_cpp.run("llama-tokenize", *flags)) == ours["prompt_ids"]
