"""Each op of `propane mil run` against coremltools' own definition of its type and value."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from coremltools import target
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, types
from program import ROOT

RNG = np.random.default_rng(0)
MIL_NAMES = {"float16": "fp16", "float32": "fp32"}
STEP = 2.0**-10  # Between fp16 numbers, at most, relative to them.


class Input:
    """An argument that comes from an .npy file. Any other is a constant in the text."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array


def normal(*shape: int) -> np.ndarray:
    return np.asarray(RNG.normal(size=shape), np.float16)


def x(*shape: int) -> Input:
    return Input(normal(*shape))


def positive(*shape: int) -> Input:
    return Input(np.exp(normal(*shape)))


def whole(*shape: int, dtype: type = np.float16, low: int = -2, high: int = 3) -> np.ndarray:
    return RNG.integers(low, high, shape).astype(dtype)


def bools(*shape: int) -> Input:
    return Input(whole(*shape, dtype=np.bool_, low=0, high=2))


def half(value: float) -> np.float16:
    return np.float16(value)


def as_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(np.int32) if array.dtype == np.int64 else array


def type_text(dtype: str, shape: tuple[int, ...]) -> str:
    return f"tensor<{MIL_NAMES.get(dtype, dtype)}, {list(shape)}>"


def value_text(value: Any) -> str:
    if isinstance(value, str):
        return f'string("{value}")'
    array = as_array(value)
    return f"{type_text(array.dtype.name, array.shape)}({str(array.tolist()).lower()})"


def peer_results(op: str, arguments: dict[str, Any], widen: bool) -> list[Any]:
    """coremltools folds an op whose arguments are constants. In fp32 it rounds nothing."""

    def constant(value: Any) -> Any:
        if isinstance(value, tuple):
            return [constant(item) for item in value]
        value = value.array if isinstance(value, Input) else value
        is_half = getattr(value, "dtype", None) == np.float16
        return value.astype(np.float32) if widen and is_half else value

    opset = target.iOS16 if "shape" in arguments and op.startswith("constexpr") else target.iOS18
    with Function({}, opset_version=opset):
        results = getattr(mb, op)(**{key: constant(value) for key, value in arguments.items()})
    return list(results) if isinstance(results, (list, tuple)) else [results]


def torch_conv(a: dict[str, Any], shape: tuple[int, ...]) -> np.ndarray:
    """coremltools defines the shape of a convolution but does not compute one."""
    image, weight = (
        torch.tensor(getattr(a[key], "array", a[key]), dtype=torch.float64)
        for key in ("x", "weight")
    )
    strides, dilations = a.get("strides", [1, 1]), a.get("dilations", [1, 1])
    pad = list(a.get("pad", [0] * 4))
    if a.get("pad_type", "").startswith("same"):
        for i in range(2):
            reach = (weight.shape[2 + i] - 1) * dilations[i] + 1
            total = max((shape[2 + i] - 1) * strides[i] + reach - image.shape[2 + i], 0)
            pair = [total // 2, total - total // 2]
            pad[2 * i : 2 * i + 2] = pair if a["pad_type"] == "same" else pair[::-1]
    bias = torch.tensor(a["bias"], dtype=torch.float64) if "bias" in a else None
    padded = torch.nn.functional.pad(image, pad[2:] + pad[:2])
    return torch.conv2d(padded, weight, bias, strides, 0, dilations, a.get("groups", 1)).numpy()


def peer_values(op: str, arguments: dict[str, Any]) -> list[np.ndarray]:
    results = peer_results(op, arguments, widen=True)
    if op == "conv":
        return [torch_conv(arguments, results[0].shape)]
    # For these two, coremltools gives the formula in words but does not evaluate it.
    if op == "silu":
        return [torch.nn.functional.silu(torch.tensor(arguments["x"].array).double()).numpy()]
    if arguments.get("interleave"):
        parts = [part.array for part in arguments["values"]]
        return [np.stack(parts, arguments["axis"] + 1).reshape(results[0].shape)]
    if op.startswith("constexpr") or op == "dequantize":
        return [results[0].op.materialized_val_inference()]
    return [result.val for result in results]


def write_program(folder: Path, op: str, arguments: dict[str, Any], declared: list[str]) -> list:
    ports, flags = [], []

    def operand(value: Any) -> str:
        if isinstance(value, tuple):
            return f"({', '.join(map(operand, value))})"
        if not isinstance(value, Input):
            return value_text(value)
        name = f"i{len(ports)}"
        ports.append(f"{type_text(value.array.dtype.name, value.array.shape)} {name}")
        np.save(folder / name, value.array)
        flags.extend(["--input", f"{name}={folder / name}.npy"])
        return name

    listed = ", ".join(f"{key} = {operand(value)}" for key, value in arguments.items())
    call = f"{op}()[{listed}]" if op.startswith("constexpr") else f"{op}({listed})"
    results = ", ".join(f"{text} o{i}" for i, text in enumerate(declared))
    names = ", ".join(f"o{i}" for i in range(len(declared)))
    (folder / "model.mil").write_text(
        f"program(1.3) {{ func main<ios18>({', '.join(ports)}) {{\n"
        f"{results} = {call};\n}} -> ({names}); }}"
    )
    return flags


CASES: list[tuple[str, dict[str, Any], float, float]] = []


def case(op: str, steps: float = 0, error: float = 0, **arguments: Any) -> None:
    """The result may be off by `steps` fp16 steps, plus `error`."""
    CASES.append((op, arguments, steps * STEP, error + (2.0**-24 if steps else 0)))


for name in ["abs", "relu", "floor", "ceil", "sign", "identity"]:
    case(name, x=x(2, 3, 5))
# Off the ties, which coremltools rounds to even and the engine away from zero.
case("round", x=Input(whole(3, 9) + np.float16(0.25) * whole(3, 9, low=-1, high=2)))
case("square", 0.5, x=positive(3, 37))
case("softsign", 1, x=x(3, 37))
case("leaky_relu", 0.5, x=x(3, 37), alpha=half(0.1))
case("clip", x=x(3, 37), alpha=half(-0.5), beta=half(0.75))

# Through tables, whose errors docs/emulator.md lists.
case("sqrt", 1.5, x=positive(3, 37))
case("inverse", 1.5, x=positive(3, 37), epsilon=half(0.25))
case("inverse", 1.5, x=positive(3, 37))
case("rsqrt", 2.5, x=positive(3, 37), epsilon=half(0.25))
case("log", 0.5, 0.001, x=positive(3, 37), epsilon=half(0.25))
case("exp", 2.5, x=x(3, 37))
case("exp2", 1, x=x(3, 37))
WIDE = Input(np.linspace(-14, 14, 999).astype(np.float16))
for name, bound in [("sigmoid", 0.0034), ("tanh", 0.0017), ("erf", 0.0023), ("softplus", 0.009)]:
    case(name, 0, bound, x=WIDE)
case("silu", 0, 0.015, x=WIDE)
case("gelu", 0, 0.0062, x=WIDE, mode="EXACT")
case("gelu", 0, 0.0062, x=WIDE, mode="TANH_APPROXIMATION")
case("gelu", 2, 0.0034, x=WIDE, mode="SIGMOID_APPROXIMATION")

BROADCASTS = [
    ((2, 3, 5, 19), (2, 3, 5, 19)),
    ((1, 3, 5, 19), ()),
    ((), (2, 19)),
    ((1, 3, 1, 19), (1, 1, 1, 19)),
    ((1, 3, 1, 19), (1, 3, 1, 1)),
    ((1, 3, 5, 19), (1, 1, 5, 19)),
    ((1, 3, 5, 19), (1, 3, 1, 19)),
    ((1, 3, 5, 19), (1, 3, 5, 1)),
    ((2, 1, 5, 1), (3, 1, 19)),
    ((3, 70, 131), (70, 1)),
]
for left, right in BROADCASTS:
    case("sub", 0.5, x=x(*left), y=x(*right))
for name in ["add", "mul", "real_div", "maximum", "minimum"]:
    case(name, 0.5, x=x(2, 1, 19), y=positive(5, 1))
for exponent in [-0.5, 2, 0.5, -1, 3]:
    case("pow", 2.5 if exponent == -0.5 else 1, x=positive(3, 19), y=half(exponent))
case("pow", 1, x=positive(3, 19), y=x(19))
case("pow", 1, x=x(3, 19), y=half(3))
for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]:
    case(name, x=Input(whole(4, 19)), y=Input(whole(19)))
case("logical_and", x=bools(4, 19), y=bools(4, 1))
case("logical_not", x=bools(4, 19))
case("select", cond=bools(4, 1, 19), a=x(4, 3, 19), b=half(7))

for name in ["sum", "mean", "max", "min", "l1_norm", "l2_norm", "sum_square", "log_sum_exp"]:
    for axes in [[1], [2], [-1], [3, 0]]:
        bounds = (2, 0.002) if name == "log_sum_exp" else (1, 0)
        case(f"reduce_{name}", *bounds, x=x(2, 5, 3, 19), axes=axes, keep_dims=axes != [2])
case("reduce_sum", 1, x=x(2, 5, 3))
for axis in [-1, 0, 1]:
    case("softmax", 5, x=x(3, 5, 7, 19), axis=axis)
case("layer_norm", 4, 0.004, x=x(2, 5, 19), axes=[-1], gamma=normal(19), beta=normal(19))
case("layer_norm", 4, 0.002, x=x(1, 7, 1, 19), axes=[1], gamma=normal(7), epsilon=half(0.5))
case("layer_norm", 4, 0.002, x=x(2, 5, 19), axes=[0, 2])

# Each of up to 40 products is off by at most 2^-15.
SUMS = (0.5, 40 * 2.0**-15)
for flip_x in [False, True]:
    for flip_y in [False, True]:
        left = (1, 3, 37, 5) if flip_x else (1, 3, 5, 37)
        right = (1, 3, 19, 37) if flip_y else (1, 3, 37, 19)
        case("matmul", *SUMS, x=x(*left), y=x(*right), transpose_x=flip_x, transpose_y=flip_y)
for left, right in [
    ((2, 3, 5, 7), (7, 9)),
    ((5, 7), (2, 7, 9)),
    ((2, 1, 5, 7), (1, 3, 7, 9)),
    ((7,), (7, 9)),
]:
    case("matmul", *SUMS, x=x(*left), y=x(*right))
# A bias is added to a sum, of up to 16, that is already rounded.
BIASED = (0.5, SUMS[1] + 2.0**-7)
case("linear", *SUMS, x=x(2, 5, 37), weight=normal(9, 37))
case("linear", *BIASED, x=x(7), weight=normal(9, 7), bias=normal(9))
case("conv", *SUMS, x=x(1, 37, 1, 19), weight=normal(5, 37, 1, 1))
case("conv", *SUMS, x=x(1, 7, 2, 19), weight=x(5, 7, 1, 1))
case("conv", *SUMS, x=x(2, 3, 5, 9), weight=normal(6, 1, 1, 1), groups=3, strides=[2, 2])
case("conv", *BIASED, x=x(2, 4, 9, 11), weight=normal(6, 2, 3, 2), bias=normal(6), groups=2)
case("conv", *SUMS, x=x(1, 3, 9, 11), weight=normal(3, 1, 3, 3), groups=3, dilations=[2, 3])
for kind in ["same", "same_lower"]:
    case("conv", *SUMS, x=x(2, 3, 9, 10), weight=normal(4, 3, 2, 3), pad_type=kind, strides=[1, 2])
    case("conv", *SUMS, x=x(1, 3, 6, 7), weight=normal(4, 3, 2, 2), pad_type=kind, dilations=[3, 2])
case(
    "conv",
    *SUMS,
    x=x(2, 3, 9, 11),
    weight=normal(4, 3, 3, 4),
    pad_type="custom",
    pad=[1, 0, 2, 3],
    strides=[2, 3],
    dilations=[2, 1],
)
QKV = {"query": x(1, 3, 5, 24), "key": x(1, 3, 7, 24), "value": x(1, 3, 7, 9)}
case("scaled_dot_product_attention", 1, 0.004, **QKV)
case("scaled_dot_product_attention", 1, 0.004, **QKV, attn_mask=x(1, 1, 5, 7))
case("scaled_dot_product_attention", 1, 0.004, **QKV, attn_mask=Input(np.tri(5, 7, dtype=bool)))

for shape in [[6, 35], [5, -1, 2], [0, 0, 7, 5], [1, 210, 1, 1]]:
    case("reshape", x=x(2, 3, 5, 7), shape=shape)
for perm in [[0, 1, 3, 2], [0, 2, 3, 1], [0, 3, 2, 1], [0, 3, 1, 2], [-1, 0, 2, 1]]:
    case("transpose", x=x(2, 3, 12, 7), perm=perm)
for begin, size in [
    ([0, 1, 0, 0], [1, 2, 5, 7]),
    ([0, 0, 2, 0], [-1, -1, 2, -1]),
    ([1, 0, 3, 2], [1, 3, -1, 4]),
]:
    case("slice_by_size", x=x(2, 3, 5, 7), begin=begin, size=size)
case("slice_by_index", x=x(4, 5, 9), begin=[1, -4, 0], end=[99, -1, 8], stride=[1, 2, 3])
case("slice_by_index", x=x(4, 5, 9), begin=[3, 4, 8], end=[0, -5, 1], stride=[-1, -2, -3])
case(
    "slice_by_index",
    x=x(4, 5, 9),
    begin=[2, -2, 2],
    end=[3, 0, 0],
    begin_mask=[True, False, False],
    end_mask=[False, False, True],
    squeeze_mask=[False, True, False],
)
case("concat", values=(x(2, 3, 5), x(2, 1, 5), normal(2, 4, 5)), axis=1, interleave=False)
case("concat", values=(x(2, 3, 1), x(2, 3, 1)), axis=-1)
case("concat", values=(x(2, 3, 5), x(2, 3, 5), x(2, 3, 5)), axis=1, interleave=True)
for axis in [0, 1, -1]:
    case("stack", values=(x(3, 5), x(3, 5)), axis=axis)
case("split", x=x(2, 6, 5), axis=1, num_splits=3)
case("split", x=x(2, 3, 7), axis=-1, split_sizes=[2, 4, 1])
case("tile", x=x(2, 1, 3, 5), reps=[1, 3, 2, 2])
case("pad", x=x(2, 3, 5), pad=[1, 0, 2, 3], mode="constant", constant_val=half(1.5))
case("expand_dims", x=x(3, 5), axes=[-1, 1])
case("squeeze", x=x(1, 3, 1, 5))
case("squeeze", x=x(1, 3, 1, 5), axes=[-2])

case("cast", 0.5, x=Input(RNG.normal(size=(3, 19)).astype(np.float32)), dtype="fp16")
case("cast", x=bools(3, 19), dtype="fp16")
for name in ["fp32", "bool", "int8", "int16"]:
    case("cast", x=Input(whole(3, 19)), dtype=name)
for name in ["uint8", "uint16"]:
    case("cast", x=Input(whole(3, 19, low=0, high=256)), dtype=name)
# Off the ties too, and with scales whose reciprocals are exact.
FINE = Input(whole(3, 70, low=-90, high=90) / np.float16(2) + np.float16(1 / 32))
SCALES = np.array([0.25, 0.5, 0.125], np.float16)
case("quantize", input=FINE, scale=half(0.25), output_dtype="int8")
POINTS = np.array([128, 3, 200], np.uint8)
case("quantize", input=FINE, scale=SCALES, zero_point=POINTS, axis=0, output_dtype="uint8")
INT8 = whole(3, 70, dtype=np.int8, low=-128, high=128)
UINT8 = INT8.view(np.uint8)
case("dequantize", 0.5, input=Input(INT8), scale=half(0.37))
case("dequantize", 0.5, input=Input(UINT8.T.copy()), scale=SCALES, zero_point=POINTS, axis=1)
AFFINE = "constexpr_affine_dequantize"
case(AFFINE, 0.5, quantized_data=INT8, scale=half(0.37), zero_point=np.int8(-3), axis=0)
case(AFFINE, 0.5, quantized_data=UINT8, scale=SCALES, zero_point=POINTS, axis=0)
for bits in [1, 4, 6]:
    packed, dims = UINT8[0, : 3 * bits], np.array([4, 6], np.uint32)
    case("constexpr_lut_to_dense", indices=packed, lut=normal(2**bits), shape=dims)
case("constexpr_lut_to_dense", indices=UINT8, lut=normal(1, 1, 256, 1))


@pytest.mark.filterwarnings("ignore:overflow encountered")  # In fp16, where only types are read.
@pytest.mark.parametrize(("op", "arguments", "rtol", "atol"), CASES, ids=[c[0] for c in CASES])
def test_op_matches_coremltools(propane, tmp_path, op, arguments, rtol, atol):
    typed = peer_results(op, arguments, widen=False)
    declared = [type_text(types.builtin_to_string(r.dtype), r.shape) for r in typed]
    flags = write_program(tmp_path, op, arguments, declared)
    # Only M3 is known to let `identity` give an output.
    chip = "m3" if op == "identity" else "m4"
    propane.run("mil", "run", tmp_path, *flags, "--out", tmp_path, "--chip", chip, "--threads", 1)
    for i, want in enumerate(peer_values(op, arguments)):
        got = np.load(tmp_path / f"o{i}.npy")
        assert (got.dtype, got.shape) == (types.nptype_from_builtin(typed[i].dtype), typed[i].shape)
        # The reference's own rounding, in fp32, can tip a result that is half a step off.
        np.testing.assert_allclose(got.astype(float), np.asarray(want, float), rtol * 1.001, atol)


def test_the_manual_lists_exactly_the_ops_that_are_tested():
    manual = (ROOT / "docs/emulator.md").read_text()
    table = manual.split("## Ops")[1].split("\n## ")[0]
    cells = [line.split("|")[2] for line in table.splitlines() if line.startswith("| ")]
    assert set(re.findall(r"`(\w+)`", "".join(cells))) == {c[0] for c in CASES} | {"const"}
