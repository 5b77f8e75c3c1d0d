"""Reads checkpoints without the product, and compares their tensors."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy


def checkpoint_tensors(path: Path) -> dict[str, Any]:
    """As docs/formats.md says to read them."""
    data = path.read_bytes()
    magic, version, header_bytes = struct.unpack_from("<8sII", data)
    assert (magic, version) == (b"PROPCKPT", 1)
    return safetensors.numpy.load(data[16 + header_bytes : -8])


def relative_error(got: Any, want: Any) -> float:
    return float(np.linalg.norm(np.subtract(got, want)) / np.linalg.norm(want))
