"""The MIL toolkit against coremltools: weight files, the ops' arguments and their result types."""

import json
import random
import re
import subprocess
import sys

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil import Function, types
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry
from coremltools.libmilstoragepython import _BlobStorageReader, _BlobStorageWriter
from program import ROOT

# MIL's name, coremltools' name, the array that it takes, bits, the range of values.
BLOB_TYPES = [
    ("fp16", "fp16", np.uint16, 16, (0, 65536)),
    ("fp32", "float", np.float32, 32, (-1000, 1000)),
    ("int8", "int8", np.int8, 8, (-128, 128)),
    ("uint8", "uint8", np.uint8, 8, (0, 256)),
    ("int16", "int16", np.int16, 16, (-30000, 30000)),
    ("uint16", "uint16", np.uint16, 16, (0, 65536)),
    ("int32", "int32", np.int32, 32, (-(2**31), 2**31)),
    ("uint32", "uint32", np.uint32, 32, (0, 2**32)),
    ("int4", "int4", np.int8, 4, (-8, 8)),
    *[(f"uint{n}", f"uint{n}", np.uint8, n, (0, 2**n)) for n in (1, 2, 3, 4, 6)],
]


def packed(values, bits):
    if bits >= 8:
        return values.tobytes()
    planes = np.unpackbits(values.view(np.uint8)[:, None], axis=1, bitorder="little")
    return np.packbits(planes[:, :bits], bitorder="little").tobytes()


def test_weight_files_in_both_directions(propane, tmp_path):
    rng = np.random.default_rng(0)
    theirs, ours = tmp_path / "theirs.bin", tmp_path / "ours.bin"
    writer = _BlobStorageWriter(str(theirs))
    blobs = []
    for dtype, method, array_type, bits, bounds in BLOB_TYPES:
        for count in (1, 37, 64):
            values = rng.integers(*bounds, count).astype(array_type)
            offset = getattr(writer, f"write_{method}_data")(values)
            blobs.append((offset, dtype, method, bits, values))
    del writer

    def copy(chosen):
        offsets = [str(blob[0]) for blob in chosen]
        command = [propane.path.with_name("copy_blobs"), theirs, ours, *offsets]
        return [line.split() for line in subprocess.check_output(command, text=True).splitlines()]

    copy(blobs)
    assert ours.read_bytes() == theirs.read_bytes()

    # In another order, so that every offset is of our own choosing.
    lines = copy(blobs[::-1])
    reader = _BlobStorageReader(str(ours))
    for (_, dtype, method, bits, values), line in zip(blobs[::-1], lines, strict=True):
        assert line[1:] == [dtype, packed(values, bits).hex()]
        np.testing.assert_array_equal(getattr(reader, f"read_{method}_data")(int(line[0])), values)


def findings_by_line(propane, tmp_path, inputs, lines, rules):
    """The messages of the given rules, for each of `lines`."""
    path = tmp_path / "model.mil"
    body = "\n".join(lines)
    path.write_text(f"program(1.3) {{ func main<ios18>({inputs}) {{\n{body}\n}} -> (); }}")
    found = [[] for _ in lines]
    for finding in propane.json("mil", "check", path, status=1)["findings"]:
        if finding["rule"] in rules:
            found[finding["line"] - 2].append(finding["message"])
    return found


def test_every_op_takes_the_arguments_of_coremltools(propane, tmp_path):
    lines, missing = [], []
    for op, versions in SSAOpRegistry.core_ops.items():
        if op.startswith("_") or op == "const":
            continue
        specs = [version.input_spec.input_types for version in versions.values()]
        names = sorted({name for spec in specs for name in spec if not name.startswith("_")})
        required = [n for n in names if all(n in spec and not spec[n].optional for spec in specs)]
        lines += [f"{op}({', '.join(f'{name} = x' for name in names)});", f"{op}();"]
        missing += [[], sorted(f"`{op}` needs `{name}`" for name in required)]
    found = findings_by_line(propane, tmp_path, "fp16 x", lines, {"L3", "L4"})
    assert [sorted(messages) for messages in found] == missing


def random_calls(rng):
    """Ops and their arguments. A tuple is the shape of an fp16 input."""

    def ints(count, low, high):
        return [rng.randint(low, high) for _ in range(count)]

    def flags(count):
        return [rng.random() < 0.3 for _ in range(count)]

    x = tuple(ints(4, 2, 9))
    a, b, c, d = x
    axis, n = rng.randint(-4, 3), rng.randint(2, 9)
    other = tuple(n if i == axis % 4 else size for i, size in enumerate(x))
    flip_x, flip_y, keep = (rng.random() < 0.5 for _ in range(3))
    begin = [rng.randrange(size) for size in x]
    stride = [rng.choice([1, 2, 3, -1, -2] if i > 0 else [1, 2]) for i in begin]
    # coremltools refuses an empty slice, and miscounts one that ends before element 0.
    end = [
        rng.randint(i + 1, 12) if step > 0 else rng.randrange(i) - rng.choice([0, size])
        for i, step, size in zip(begin, stride, x, strict=True)
    ]
    yield "add", {"x": (a, 1, c, d), "y": (b, 1, d)}
    yield "less", {"x": (d,), "y": x}
    yield "reduce_max", {"x": x, "axes": rng.sample(range(-2, 2), 2), "keep_dims": keep}
    yield "reduce_sum", {"x": x, "keep_dims": keep}
    yield "softmax", {"x": x, "axis": axis}
    yield "reshape", {"x": x, "shape": [b, -1, a]}
    yield "transpose", {"x": x, "perm": rng.sample(range(-2, 2), 4)}
    yield "expand_dims", {"x": (a, b, c), "axes": rng.sample(range(-2, 3), 2)}
    yield "squeeze", {"x": (a, 1, c, 1), **({"axes": [-1]} if keep else {})}
    yield "slice_by_size", {"x": x, "begin": begin, "size": rng.choices([1, -1], k=4)}
    yield (
        "slice_by_index",
        {
            "x": x,
            "begin": [i - rng.choice([0, size]) for i, size in zip(begin, x, strict=True)],
            "end": end,
            "stride": stride,
            "begin_mask": flags(4),
            "end_mask": flags(4),
            "squeeze_mask": flags(4),
        },
    )
    yield "concat", {"values": [x, other, x], "axis": axis}
    yield "stack", {"values": [x, x, x], "axis": axis}
    yield "split", {"x": x, "axis": axis, "split_sizes": [1, x[axis] - 1]}
    yield "split", {"x": (a, 3 * b), "axis": 1, "num_splits": 3}
    yield "tile", {"x": x, "reps": ints(4, 1, 3)}
    yield "pad", {"x": x, "pad": ints(4, 0, 3)}
    yield (
        "matmul",
        {
            "x": (a, b, d, c) if flip_x else x,
            "y": (1, n, d) if flip_y else (b, d, n),
            "transpose_x": flip_x,
            "transpose_y": flip_y,
        },
    )
    yield "linear", {"x": (a, b, c), "weight": np.ones((n, c), np.float16)}
    yield (
        "scaled_dot_product_attention",
        {"query": x, "key": (a, b, n, d), "value": (a, b, n, 5)},
    )
    padding = rng.choice(["valid", "same", "same_lower", "custom"])
    yield (
        "conv",
        {
            "x": (a, 2 * b, c + 8, d + 8),
            "weight": np.ones((2 * n, b, *ints(2, 1, 4)), np.float16),
            "groups": 2,
            "strides": ints(2, 1, 3),
            "dilations": ints(2, 1, 2),
            "pad_type": padding,
            **({"pad": ints(4, 0, 3)} if padding == "custom" else {}),
        },
    )


def tensor(shape, dtype="fp16"):
    return f"tensor<{dtype}, {[int(size) for size in shape]}>"


def is_inputs(value):
    return isinstance(value, list) and isinstance(value[0], tuple)


def spell(value):
    if is_inputs(value):
        return f"({', '.join(map(spell, value))})"
    if isinstance(value, tuple | np.ndarray):
        shape = value if isinstance(value, tuple) else value.shape
        return f'{tensor(shape)}(BLOBFILE(path = string("w"), offset = uint64(64)))'
    if isinstance(value, str):
        return f'string("{value}")'
    dtype = "bool" if np.array(value).dtype == bool else "int32"
    return f"{tensor(np.shape(value), dtype)}({str(value).lower()})"


def their_results(op, arguments):
    def shapes(value):
        return value if is_inputs(value) else [value] if isinstance(value, tuple) else []

    inputs = {
        spell(shape): Builder.placeholder(shape, types.fp16)
        for value in arguments.values()
        for shape in shapes(value)
    }
    with Function(inputs, opset_version=ct.target.iOS18) as function:
        given = dict(arguments)
        for name, value in arguments.items():
            if found := [function.inputs[spell(shape)] for shape in shapes(value)]:
                given[name] = found if is_inputs(value) else found[0]
        results = getattr(Builder, op)(**given)
    results = results if isinstance(results, list | tuple) else [results]
    return [(result.shape, types.builtin_to_string(result.dtype)) for result in results]


def test_result_types_are_those_of_coremltools(propane, tmp_path):
    rng, lines = random.Random(0), []
    for _ in range(25):
        for op, arguments in random_calls(rng):
            call = f"{op}({', '.join(f'{k} = {spell(v)}' for k, v in arguments.items())})"
            results = their_results(op, arguments)
            for extra in ((), (2,)):
                declared = [tensor((*shape, *extra), dtype) + " y" for shape, dtype in results]
                lines.append(f"{', '.join(declared)} = {call};")
    found = findings_by_line(propane, tmp_path, "", lines, {"L3", "L4", "L5"})
    for line, right, wrong in zip(lines[::2], found[::2], found[1::2], strict=True):
        assert not right, line
        assert "is declared as" in "".join(wrong), line


def test_the_cost_model_holds_the_fitted_constants(propane, shared, tmp_path):
    script, header = ROOT / "scripts/fit_cost_model.py", tmp_path / "rates.h"
    timings = [ROOT / "tests/fixtures/ane/timings.json", shared / "ane/programs/timings.json"]
    command = [sys.executable, script, *timings, "--propane", propane.path]
    report = subprocess.check_output([*command, "--out", header], text=True)

    def numbers(path):
        return [float(n) for n in re.findall(r" (\d+\.?\d*)[,};]", path.read_text())]

    assert numbers(header) == pytest.approx(numbers(ROOT / "src/target/rates.h"), rel=0.01)
    left_out = {line[:24].strip(): float(line.split()[-4][:-1]) for line in report.splitlines()[1:]}
    assert left_out["products, baked weights"] <= 10
    assert left_out["products, input weights"] <= 10
    assert left_out["training layers"] <= 12
    assert left_out["encoders, with copies"] <= 30


def test_a_doctors_report_refits_its_chip(propane, tmp_path):
    propane.json("plan", "--model", "tiny", "--emit", tmp_path)
    checks = []
    for path in tmp_path.glob("*/model.mil"):
        ms = 1.5 * propane.json("mil", "cost", path, "--chip", "m5")["predicted_ms"]
        data = {"text": path.read_text(), "median_ms": ms}
        checks.append({"name": f"tiny: {path.parent.name}", "verdict": "ok", "data": data})
    report = tmp_path / "doctor.json"
    command = [sys.executable, ROOT / "scripts/fit_cost_model.py", report]
    command += ["--propane", propane.path, "--out", tmp_path / "rates.h"]

    report.write_text(json.dumps({"engine": "ane", "chip": "m5", "parts": {"layers": checks}}))
    words = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert words[-7] == "4" and float(words[-6][:-1]) <= 5
    report.write_text(report.read_text().replace('"ane"', '"stand-in"'))
    assert "not measured" in subprocess.run(command, text=True, capture_output=True).stderr
