"""Pretrained models generating on the emulated engine, against transformers."""

import pytest
import transformers
from families import worst_choice
from program import Propane
from test_pretrained import TEXT

PIPELINES = [("emu", "emu"), ("cpu", "emu"), ("emu", "cpu")]
TOKENS = 24


def shortfall(propane: Propane, folder, prefill: str, decode: str) -> float:
    """How far any token chosen greedily is below transformers' best, after the same tokens."""
    text = TEXT + " The"  # More than one pass of 64.
    prompt = transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids
    made = propane.json(
        *("generate", "--model", folder, "--prompt", text, "--max-tokens", TOKENS),
        *("--temperature", 0, "--prefill-device", prefill, "--decode-device", decode),
    )
    assert (made["prefill_device"], made["device"]) == (prefill, decode)
    assert made["prompt_ids"] == prompt
    assert len(prompt) > 65
    assert len(made["ids"]) == TOKENS

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    below = worst_choice(model, prompt, made["ids"])
    print(f"{prefill}/{decode}: worst {below:.3f}, {made['text']!r}")
    return below


@pytest.mark.parametrize(("prefill", "decode"), PIPELINES)
def test_gpt2_chooses_as_transformers_would(propane: Propane, gpt2, prefill: str, decode: str):
    assert shortfall(propane, gpt2, prefill, decode) <= 0.25


def test_smollm2_chooses_as_transformers_would(propane: Propane, smollm2):
    assert shortfall(propane, smollm2, "emu", "emu") <= 0.25
