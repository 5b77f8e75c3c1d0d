"""int8 on the emulated engine, with pretrained GPT-2. Each case takes several minutes."""

import math
from pathlib import Path

import pytest
import transformers
from families import their_loss, token_file
from program import Propane

TOKENS, SEQ = 8000, 250


@pytest.fixture(scope="module")
def shakespeare(book: str, gpt2: Path) -> tuple[list[int], float]:
    """The first tokens of the book, and transformers' mean loss on them in fp32."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(gpt2)
    tokens = tokenizer(book[:40000]).input_ids[: TOKENS + 1]
    model = transformers.AutoModelForCausalLM.from_pretrained(gpt2, dtype="float32")
    losses = [their_loss(model, tokens[at : at + SEQ + 1]) for at in range(0, TOKENS, SEQ)]
    return tokens, sum(losses) / len(losses)


@pytest.mark.parametrize(("mode", "within", "activations"), [("w8", 0.01, 0), ("w8a8", 0.03, 0.5)])
def test_perplexity(
    propane: Propane, gpt2: Path, shakespeare, tmp_path: Path, mode, within, activations
):
    tokens, loss = shakespeare
    command = ("eval", "--model", gpt2, "--data", token_file(tmp_path, tokens), "--seq-len", SEQ)
    result = propane.json(*command, "--device", "emu", "--quantize", mode)
    print(f"{mode}: {result}; fp32 {math.exp(loss):.3f}")
    assert result["tokens"] == TOKENS
    assert result["perplexity"] == pytest.approx(math.exp(loss), rel=within)
    assert result["int8_weight_share"] > 0.5
    assert result["int8_activation_share"] >= activations
