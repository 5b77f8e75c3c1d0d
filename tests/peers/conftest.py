"""Fixtures for the tests that compare propane with outside references."""

import os
from pathlib import Path

import pytest
from program import SHARED, propane

__all__ = ["propane"]

# The references work on local files only, and report nothing to anyone.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"


@pytest.fixture(scope="session")
def shared() -> Path:
    if not SHARED.is_dir():
        pytest.skip(f"{SHARED} is absent")
    return SHARED
