"""Fixtures for the tests that need pretrained models, or llama.cpp."""

import functools
import os
from pathlib import Path

import pytest
from hub_names import GPT2, SMOLLM2
from llama_cpp_tools import LlamaCpp
from program import SHARED, propane

__all__ = ["propane"]

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

SMALL_FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
SMALL_FILES += ["special_tokens_map.json", "vocab.json", "merges.txt", "chat_template.jinja"]


@functools.cache
def download(name: str, weights: bool = True) -> Path:
    """A model's folder in the standard cache. Skips the test if the hub withholds the model."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    patterns = SMALL_FILES + ["model.safetensors"] * weights
    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        response = getattr(error, "response", None)
        response = getattr(error.__cause__, "response", None) if response is None else response
        if response is None or response.status_code not in (401, 403, 404):
            raise
        pytest.skip(f"the hub answers {response.status_code} for {name}")


@pytest.fixture(scope="session")
def pretrained():
    """pretrained(name) is a model's folder; with weights=False, only its small files are sure."""
    return download


@pytest.fixture(scope="session")
def gpt2() -> Path:
    return download(GPT2)


@pytest.fixture(scope="session")
def smollm2() -> Path:
    return download(SMOLLM2)


@pytest.fixture(scope="session")
def book() -> str:
    path = SHARED / "data/tinyshakespeare.txt"
    if not path.is_file():
        pytest.skip(f"{path} is absent")
    return path.read_text()


@pytest.fixture(scope="session")
def llama_cpp() -> LlamaCpp:
    folder = Path(os.environ.get("LLAMA_CPP", Path.home() / ".cache/propane/llama")) / "bin"
    if not (folder / "llama-completion").is_file():
        pytest.fail(f"{folder} has no llama.cpp; run `scripts/setup.sh llama`, or set LLAMA_CPP")
    return LlamaCpp(folder)
