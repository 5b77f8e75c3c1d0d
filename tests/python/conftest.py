"""Fixtures for the tests of the installed package, which scripts/test_python.sh runs."""

import random
import sysconfig
from pathlib import Path

import pytest
from program import Propane


@pytest.fixture(scope="session")
def command():
    """The program that the package installed."""
    return Propane(Path(sysconfig.get_path("scripts")) / "propane")


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "config.json"
    path.write_text(
        """{"model_type": "llama", "vocab_size": 256, "hidden_size": 64, "intermediate_size": 96,
        "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 4096}"""
    )
    return path


@pytest.fixture(scope="session")
def book(tmp_path_factory):
    words = ["the", "river", "café", "runs", "past", "an", "old", "mill.\n"]
    path = tmp_path_factory.mktemp("data") / "book.txt"
    path.write_text(" ".join(random.Random(0).choices(words, k=1500)), encoding="utf-8")
    return path
