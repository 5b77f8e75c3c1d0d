"""Published tokenizers, against the tokenizers library."""

import pytest
from tokenizer_checks import check_runs, check_samples

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen3-0.6B"]


@pytest.mark.parametrize("name", MODELS)
def test_ids_offsets_and_decoded_text(propane, pretrained, tmp_path, name):
    check_samples(propane.path, pretrained(name, weights=False) / "tokenizer.json", tmp_path)


@pytest.mark.parametrize("name", MODELS)
def test_a_megabyte_of_one_character(propane, pretrained, tmp_path, name):
    check_runs(propane, pretrained(name, weights=False) / "tokenizer.json", tmp_path)
