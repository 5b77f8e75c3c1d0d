"""A text gets the same ids in propane and in transformers, whichever files describe a tokenizer."""

import pytest
from small_tokenizers import added, save_model, spec_of
from tokenizer_checks import SAMPLES, assert_same
from tokenizers import Tokenizer
from transformers import AutoTokenizer

MARKS = ["<s>", "</s>", "<|endoftext|>", "<|im_end|>", "<think>", "</think>", "[PAD]"]
TEXT = "".join(f"a{mark}b {mark} c{mark}\n" for mark in MARKS)
TEXT += SAMPLES["digits"] + SAMPLES["decomposed"] + SAMPLES["prose"][-200:]
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
LLAMA = {"tokenizer_class": "LlamaTokenizer"}
DECODER = {"1510": added("</think>", special=False), "999": added("<think>", rstrip=True)}

# The model's type, its tokenizer.json, and the files beside that.
FOLDERS = {
    "no-settings": ("llama", "gpt2", {}),
    "gpt2-no-settings": ("gpt2", "gpt2", {}),
    "decoder": ("llama", "gpt2", {"tokenizer_config": GENERIC | {"added_tokens_decoder": DECODER}}),
    "named-tokens": (
        "llama",
        "gpt2",
        {"tokenizer_config": GENERIC | {"pad_token": "[PAD]", "extra_special_tokens": ["<think>"]}},
    ),
    "older-files": (
        "llama",
        "gpt2",
        {
            "tokenizer_config": GENERIC,
            "special_tokens_map": {"pad_token": added("[PAD]", lstrip=True)},
            "added_tokens": {"<think>": 1503, "</think>": 1504},
        },
    ),
    "prefix-space": (
        "gpt2",
        "gpt2",
        {"tokenizer_config": {"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True}},
    ),
    "legacy-false": ("llama", "llama2", {"tokenizer_config": LLAMA | {"legacy": False}}),
    "legacy-absent": ("llama", "llama2", {"tokenizer_config": LLAMA}),
    "no-prefix": ("llama", "llama2", {"tokenizer_config": LLAMA | {"add_prefix_space": False}}),
    "unread-flags": (
        "llama",
        "llama2",
        {"tokenizer_config": GENERIC | {"add_bos_token": False, "add_eos_token": True}},
    ),
    "llama-class-on-bytes": ("llama", "llama3", {"tokenizer_config": LLAMA}),
    "qwen2-insists": ("qwen2", "gpt2", {"tokenizer_config": GENERIC}),
    "gemma": ("gemma3_text", "gemma", {"tokenizer_config": {"tokenizer_class": "GemmaTokenizer"}}),
    "mistral": ("mistral", "llama2-metaspace", {"tokenizer_config": LLAMA | {"legacy": False}}),
    "lfm2": ("lfm2", "llama3", {"tokenizer_config": GENERIC}),
    "qwen3-does-not": ("qwen3", "gpt2", {"tokenizer_config": GENERIC}),
}
# transformers 5 drops part of these tokenizer.json files, with which the model was trained.
KEPT = {
    "digits": ("llama", "smollm2", {"tokenizer_config": {"tokenizer_class": "GPT2Tokenizer"}}),
    "legacy-true": ("llama", "llama2", {"tokenizer_config": LLAMA | {"legacy": True}}),
}


def our_ids(propane, model):
    """As generation reads the text, with any BOS."""
    flags = ["--prompt", TEXT, "--max-tokens", 1, "--device", "cpu"]
    return propane.json("generate", "--model", model, *flags)["prompt_ids"]


def their_ids(folder):
    return AutoTokenizer.from_pretrained(folder)(TEXT).input_ids


@pytest.mark.parametrize("name", FOLDERS | KEPT)
def test_ids_before_and_after_training(propane, tmp_path, name):
    model_type, tokenizer, files = (FOLDERS | KEPT)[name]
    files = files | {"tokenizer": spec_of(tokenizer)}
    base = save_model(propane, tmp_path / "base", files, model_type=model_type)
    want = their_ids(base)
    if name in KEPT:
        want = Tokenizer.from_file(str(base / "tokenizer.json")).encode(TEXT).ids
    assert_same(our_ids(propane, base), want, "propane on the base")

    run, copy, data = tmp_path / "run", tmp_path / "copy", tmp_path / "data.txt"
    data.write_text(SAMPLES["prose"])
    flags = ["--steps", 1, "--seq-len", 8, "--val-fraction", 0, "--device", "cpu"]
    propane.run("train", "--model", base, "--data", data, "--out", run, *flags)
    assert_same(our_ids(propane, run), want, "propane on the run")
    assert_same(their_ids(run), want, "transformers on the run")

    propane.run("export", "--model", run, "--format", "hf", "--out", copy)
    for file in ("tokenizer.json", "tokenizer_config.json"):
        assert (copy / file).read_bytes() == (run / file).read_bytes()


@pytest.mark.parametrize(
    "model_type", ["llama", "gpt2", "qwen2", "qwen3", "mistral", "gemma3_text", "lfm2"]
)
def test_bytes_under_each_architecture(propane, tmp_path, model_type):
    base = save_model(propane, tmp_path / "base", {}, model_type=model_type)
    out = tmp_path / "out"
    propane.run("export", "--model", base, "--tokenizer", "bytes", "--format", "hf", "--out", out)
    assert_same(our_ids(propane, out), their_ids(out), "ids")


@pytest.mark.parametrize("name", ["llama2", "llama3"])
def test_a_tokenizer_that_qwen2_would_not_keep_is_refused(propane, tmp_path, name):
    base = save_model(propane, tmp_path / "base", {"tokenizer": spec_of(name)}, model_type="qwen2")
    flags = ["--model", base, "--format", "hf", "--out", tmp_path / "out"]
    assert "transformers would give other ids" in propane.run("export", *flags, status=2).stderr
