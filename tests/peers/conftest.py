"""Fixtures for the tests that compare propane with outside references."""

import os
from pathlib import Path

import pytest
from program import ROOT, Propane, propane

__all__ = ["Propane", "propane"]

# The references work on local files only, and report nothing to anyone.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"


@pytest.fixture(scope="session")
def shared() -> Path:
    """Other people's files, which are not part of the repository. Skips the test without them."""
    folder = Path(os.environ.get("PROPANE_SHARED", ROOT.parent / "shared"))
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder
