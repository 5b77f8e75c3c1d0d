"""Published tokenizers, against the tokenizers library, transformers and llama.cpp."""

import pytest
from hub_names import GPT2, SMOLLM2
from small_tokenizers import save_model
from tokenizer_checks import SAMPLES, assert_same, check_runs, check_samples
from tokenizers import Tokenizer
from transformers import AutoTokenizer

MODELS = [GPT2, SMOLLM2, "Qwen/Qwen3-0.6B"]


@pytest.mark.parametrize("name", MODELS)
def test_ids_offsets_and_decoded_text(propane, pretrained, tmp_path, name):
    check_samples(propane.path, pretrained(name, weights=False) / "tokenizer.json", tmp_path)


@pytest.mark.parametrize("name", MODELS)
def test_a_megabyte_of_one_character(propane, pretrained, tmp_path, name):
    check_runs(propane, pretrained(name, weights=False) / "tokenizer.json", tmp_path)


@pytest.mark.parametrize("name", MODELS)
def test_exports_keep_the_ids(propane, pretrained, llama_cpp, tmp_path, name):
    source, file = pretrained(name, weights=False), tmp_path / "text.txt"
    text = SAMPLES["digits"] + SAMPLES["code"] + "<s>a</s> <|endoftext|><|im_start|>user\n<think>"
    file.write_text(text)
    want = Tokenizer.from_file(str(source / "tokenizer.json")).encode(text).ids
    base = save_model(propane, tmp_path / "base", {}, vocab_size=152_000)
    for kind in ("hf", "gguf"):
        flags = ["--tokenizer", source, "--format", kind, "--out", tmp_path / kind]
        propane.run("export", "--model", base, *flags)
    assert_same(propane.json("tokenize", "--model", tmp_path / "hf", file)["ids"], want, "propane")
    assert_same(AutoTokenizer.from_pretrained(tmp_path / "hf").encode(text), want, "transformers")
    assert_same(llama_cpp.tokenize(tmp_path / "gguf", text), want, "llama.cpp")
