"""These tests need the module for ggml. $PROPANE_GPU_DEVICE chooses its device."""

import os

from program import propane

__all__ = ["propane"]

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.setdefault("PROPANE_GPU_DEVICE", "CPU")
