"""propane.mil, against NumPy and the command line."""

import gc
import re
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import propane
from propane import mil

SHAPE = (2, 3, 5)  # Rows that the engine pads.
T = "tensor<fp16, [2, 3, 5]>"


def text_of(ports, body, results="y"):
    return f"program(1.3) {{\nfunc main<ios18>({ports}) {{\n{body}\n}} -> ({results}); }}"


def blob(kind, offset, path=mil.WEIGHT_PATH):
    return f'{kind}(BLOBFILE(path = string("{path}"), offset = uint64({offset})))'


def normal(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float16)


# Declared out of alphabetical order, which is the order in which the engine binds them.
TWO = text_of(
    f"{T} self, {T} b", f"{T} y = sub(x = self, y = b);\n{T} p = mul(x = self, y = b);", "y, p"
)


@pytest.fixture
def engine():
    return mil.Engine("emu")


@pytest.mark.parametrize(
    "arrange",
    [np.copy, np.asfortranarray, lambda a: a.astype(">f2"), lambda a: a[::-1].copy()[::-1]],
)
def test_binds_by_name_in_any_layout(engine, arrange):
    program = engine.compile(TWO)
    port = mil.Port(np.dtype(np.float16), SHAPE)
    assert (program.inputs, program.outputs) == ({"self": port, "b": port}, {"y": port, "p": port})
    a, b = (np.round(normal(SHAPE, seed) * 8) for seed in (1, 2))  # So that all is exact.
    got = program.run(self=arrange(a), b=b)
    program.run(self=b, b=a)  # It leaves the first results alone.
    np.testing.assert_array_equal(got["y"], a - b, strict=True)
    np.testing.assert_array_equal(got["p"], a * b, strict=True)


def test_runs_as_the_command_does(command, tmp_path):
    w, x = normal((24, 200), 1), normal((1, 200, 1, 7), 2) / 64
    weights = mil.Weights()
    weights.add(np.arange(5, dtype=np.int8))
    kind = "tensor<fp16, [24, 200, 1, 1]>"
    text = text_of(
        "tensor<fp16, [1, 200, 1, 7]> x",
        f"{kind} w = const()[val = {blob(kind, weights.add(w))}];\n"
        "tensor<fp16, [1, 24, 1, 7]> y = conv(x = x, weight = w);",
    )
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/weight.bin").write_bytes(bytes(weights))
    (tmp_path / "model.mil").write_text(text)
    np.save(tmp_path / "x.npy", x)
    got = {}
    for numerics in ["faithful", "wide"]:
        engine = mil.Engine("emu", chip="m1", numerics=numerics)
        got[numerics] = engine.compile(text, bytes(weights)).run(x=x)["y"]
        files = [tmp_path, "--input", f"x={tmp_path}/x.npy", "--out", tmp_path]
        command.run("mil", "run", *files, "--chip", "m1", "--numerics", numerics)
        np.testing.assert_array_equal(got[numerics], np.load(tmp_path / "y.npy"), strict=True)
    want = w.astype(float) @ x[0, :, 0].astype(float)
    np.testing.assert_allclose(got["wide"][0, :, 0], want, rtol=2**-10, atol=1e-6)
    assert not np.array_equal(got["faithful"], got["wide"])


def test_takes_several_weight_files(engine):
    arrays = {name: np.round(normal(SHAPE, seed) * 8) for seed, name in enumerate("abx")}
    files, body = {}, ""
    for name in "ab":
        path = f"@model_path/weights/{name}.bin"
        files[path] = mil.Weights()
        body += f"{T} {name} = const()[val = {blob(T, files[path].add(arrays[name]), path)}];\n"
    text = text_of(f"{T} x", f"{body}{T} m = mul(x = x, y = a);\n{T} y = sub(x = m, y = b);")
    a, b, x = arrays.values()
    np.testing.assert_array_equal(engine.compile(text, files).run(x=x)["y"], x * a - b)
    with pytest.raises(propane.Error, match=r"b\.bin|a\.bin"):
        engine.compile(text, files[path])


def read_blob(weights, offset, dtype):
    file = bytes(weights)
    mark, _, size, start = struct.unpack_from("<IIQQ", file, offset)
    assert mark == 0xDEADBEEF
    return np.frombuffer(file[start : start + size], dtype)


@pytest.mark.parametrize("dtype", ["<f2", ">f2", "f4", "i1", "u1", "i2", "u2", ">i4", "u4"])
def test_a_blob_is_row_major_and_little_endian(dtype):
    array = np.arange(15).reshape(3, 5).astype(dtype).T
    weights = mil.Weights()
    stored = read_blob(weights, weights.add(array), array.dtype.newbyteorder("<"))
    np.testing.assert_array_equal(stored, array.ravel())


def test_quantizes_each_row():
    matrix = normal((9, 4)).T.astype(float) * [[1], [10], [0.1], [3]]
    weights = mil.Weights()
    values, scales = weights.add_quantized(matrix)
    scale = read_blob(weights, scales, "<f2").astype(float)[:, None]
    np.testing.assert_allclose(scale[:, 0], abs(matrix).max(1) / 127, rtol=2**-10)
    restored = read_blob(weights, values, "i1").reshape(4, 9) * scale
    assert (abs(restored - matrix) <= scale / 2).all()


def test_checks_as_the_command_does(command, tmp_path):
    wide = "tensor<fp16, [1, 1, 1, 20000]>"
    text = text_of(f"{wide} x", f"{wide} y = relu(x = x);")
    (tmp_path / "model.mil").write_text(text)
    found = {}
    for chip in ["m1", "m4"]:
        want = command.json("mil", "check", tmp_path, "--chip", chip, status=None)["findings"]
        for finding in want:
            finding["is_error"] = finding.pop("severity") == "error"
            assert finding.pop("file") == str(tmp_path / "model.mil")
        found[chip] = mil.check(text, chip=chip)
        assert list(map(vars, found[chip])) == want
    assert found["m1"] != found["m4"]
    refusal = next(finding for finding in found["m1"] if finding.is_error)
    with pytest.raises(propane.DeviceError, match=re.escape(refusal.message)):
        mil.Engine("emu", chip="m1").compile(text)


X = normal(SHAPE)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"self": X}, TypeError, "inputs are ['b', 'self'], and it was given ['self']"),
        ({"self": X, "b": X, "c": X}, TypeError, "given ['self', 'b', 'c']"),
        (
            {"self": X, "b": X.astype("f4")},
            TypeError,
            "b: is float32, and the program takes float16",
        ),
        ({"self": X, "b": X.view("i2")}, TypeError, "b: is int16"),
        ({"self": X, "b": None}, TypeError, "b: is object"),
        ({"self": X.T, "b": X}, ValueError, "shape (5, 3, 2), and the program takes (2, 3, 5)"),
    ],
)
def test_refuses_wrong_inputs(engine, inputs, error, message):
    with pytest.raises(error, match=re.escape(message)):
        engine.compile(TWO).run(**inputs)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mil.Engine("cpu"), propane.Error, "emu"),
        (lambda: mil.Engine("emu", chip="m9"), propane.Error, "m9"),
        (lambda: mil.Engine("emu", numerics="exact"), propane.Error, "faithful"),
        (lambda: mil.Engine("emu", chip=4), TypeError, "chip: must be a str"),
        (lambda: mil.Engine("emu").compile(TWO[:-9]), propane.Error, "model.mil:"),
        (lambda: mil.Engine("emu").compile(TWO + "\0}"), ValueError, "null character"),
        (lambda: mil.Engine("emu").compile(TWO, X), TypeError, "Weights or bytes, not ndarray"),
        (lambda: mil.check(TWO.encode()), TypeError, "text: must be a str"),
        (lambda: mil.check("program"), propane.Error, "model.mil:1"),
        (lambda: mil.Weights().add([1.0]), TypeError, "cannot hold float64"),
        (lambda: mil.Weights().add_quantized(X), ValueError, "two dimensions"),
        (lambda: mil.Weights().add_quantized([[1]]), TypeError, "must hold floats"),
        (lambda: mil.Weights().add_quantized([[np.nan]]), propane.Error, "^a weight is nan"),
    ],
)
def test_refuses_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac may have one")
def test_says_that_there_is_no_neural_engine():
    with pytest.raises(propane.Error, match=r"^no Neural Engine"):
        mil.Engine("ane")


def test_a_program_outlives_its_engine_and_threads_may_share_it():
    engine = mil.Engine("emu")
    engine.compile(TWO)
    program = engine.compile(TWO)
    assert engine.compile_count == 2
    del engine
    gc.collect()

    def triple(n):
        return program.run(self=np.full(SHAPE, n, "f2"), b=np.full(SHAPE, 3, "f2"))["p"].mean()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(triple, range(300))) == list(range(0, 900, 3))
