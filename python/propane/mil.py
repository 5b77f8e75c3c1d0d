"""MIL programs on NumPy arrays, on the Neural Engine or its emulator."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._errors import Error
from ._shutdown import native_call

__all__ = ["WEIGHT_PATH", "Engine", "Finding", "Port", "Program", "Weights", "check"]

WEIGHT_PATH = "@model_path/weights/weight.bin"

_INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
_DTYPES: dict[str, np.dtype[Any]] = {
    "fp16": np.dtype(np.float16),
    "fp32": np.dtype(np.float32),
    **{name: np.dtype(name) for name in [*_INTEGERS, "bool"]},
}


def _checked_text(name: str, text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{name}: must be a str, not {type(text).__name__}")
    if b"\0" in text.encode():
        raise ValueError(f"{name}: cannot hold a null character")
    return text


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view, if the array is dense and in this machine's byte order."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)


class Weights:
    """A weight file in the making. `bytes(weights)` is the file."""

    @native_call()
    def __init__(self) -> None:
        self._file = _core.new_weights()

    def add(self, array: ArrayLike) -> int:
        """Adds a blob of the array's own dtype, row-major, and returns its offset for BLOBFILE."""
        array = np.asarray(array)
        for name, dtype in _DTYPES.items():
            if array.dtype.newbyteorder("=") == dtype and name != "bool":
                return self._file.add(name, _bytes_of(array))
        raise TypeError(
            f"a blob cannot hold {array.dtype}; convert it to float16, float32 or an integer type "
            "of up to 32 bits"
        )

    def add_quantized(self, matrix: ArrayLike) -> tuple[int, int]:
        """Adds a matrix as int8, then an fp16 scale for each row, and returns both offsets.

        They are for `constexpr_affine_dequantize`, with axis 0 and a zero point of 0.
        """
        matrix = np.asarray(matrix)
        if matrix.dtype.kind != "f":
            raise TypeError(f"matrix: must hold floats, not {matrix.dtype}")
        if matrix.ndim != 2:
            raise ValueError(f"matrix: must have two dimensions, not the shape {matrix.shape}")
        return self._file.add_quantized(np.ascontiguousarray(matrix, np.float32))

    def __bytes__(self) -> bytes:
        return self._file.data()


_WeightFile: TypeAlias = Weights | bytes | bytearray | memoryview


@dataclass(frozen=True)
class Port:
    """The type of an input or an output."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]


def _ports(listed: list[tuple[str, str, list[int]]]) -> dict[str, Port]:
    for name, dtype, _ in listed:
        if dtype not in _DTYPES:
            raise Error(f"`{name}` is {dtype}, which NumPy lacks; cast it within the program")
    return {name: Port(_DTYPES[dtype], tuple(shape)) for name, dtype, shape in listed}


class Program:
    """What `Engine.compile` returns. It is unloaded when nothing refers to it."""

    def __init__(self, compiled: _core.Program) -> None:
        self._compiled = compiled
        self._inputs = _ports(compiled.inputs())
        self._outputs = _ports(compiled.outputs())
        self._running = threading.Lock()

    @property
    def inputs(self) -> dict[str, Port]:
        return dict(self._inputs)

    @property
    def outputs(self) -> dict[str, Port]:
        return dict(self._outputs)

    @native_call()
    def run(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        """Takes every input by name, in exactly its dtype and shape, and returns new arrays."""
        if inputs.keys() != self._inputs.keys():
            raise TypeError(
                f"the program's inputs are {list(self._inputs)}, and it was given {list(inputs)}"
            )
        written = [(name, self._checked(name, array)) for name, array in inputs.items()]
        outputs = {name: np.empty(port.shape, port.dtype) for name, port in self._outputs.items()}
        with self._running:
            self._compiled.run(written, [(name, _bytes_of(out)) for name, out in outputs.items()])
        return outputs

    def _checked(self, name: str, given: ArrayLike) -> NDArray[np.uint8]:
        array, port = np.asarray(given), self._inputs[name]
        # A silent rounding would have a test compare with other inputs than the program had.
        if array.dtype.newbyteorder("=") != port.dtype:
            raise TypeError(
                f"{name}: is {array.dtype}, and the program takes {port.dtype}; convert it with "
                f".astype('{port.dtype}')"
            )
        if array.shape != port.shape:
            raise ValueError(
                f"{name}: has the shape {array.shape}, and the program takes {port.shape}"
            )
        return _bytes_of(array)


class Engine:
    """The Neural Engine ("ane"), or its emulator ("emu") of a `chip`, by default "m4"."""

    @native_call()
    def __init__(
        self,
        device: Literal["emu", "ane"],
        *,
        chip: str | None = None,
        numerics: Literal["faithful", "wide"] | None = None,
    ) -> None:
        self._engine = _core.open_engine(
            _checked_text("device", device),
            None if chip is None else _checked_text("chip", chip),
            None if numerics is None else _checked_text("numerics", numerics),
        )

    @property
    def compile_count(self) -> int:
        """The programs that it has compiled, unloaded ones included."""
        return self._engine.compile_count()

    @native_call()
    def compile(
        self, text: str, weights: _WeightFile | Mapping[str, _WeightFile] | None = None
    ) -> Program:
        """Compiles MIL text. Raises `DeviceError` if the engine refuses it.

        `weights` is the file at WEIGHT_PATH, or several files by the paths that BLOBFILE gives.
        """
        if not isinstance(weights, Mapping):
            weights = {} if weights is None else {WEIGHT_PATH: weights}
        files = []
        for path, file in weights.items():
            if not isinstance(file, _WeightFile):
                raise TypeError(f"weights: must be Weights or bytes, not {type(file).__name__}")
            files.append((_checked_text("a weight file's path", path), bytes(file)))
        return Program(self._engine.compile(_checked_text("text", text), files))


@dataclass(frozen=True)
class Finding:
    """A rule that a program breaks."""

    rule: str  # "R2"
    is_error: bool  # The chip would refuse the program. Otherwise it would be wrong or slow.
    line: int
    message: str
    rewrite: str
    chips: str  # Where it was seen: "M1-M3".
    grade: str  # Of the evidence.


@native_call()
def check(text: str, *, chip: str = "m4") -> list[Finding]:
    """What `chip` would refuse, get wrong or run slowly, as `propane mil check` lists it."""
    findings = _core.check(_checked_text("text", text), _checked_text("chip", chip))
    return [Finding(*finding) for finding in findings]
