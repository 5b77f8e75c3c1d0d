"""`propane mil run` as a user meets it, on files that NumPy wrote."""

import io
from pathlib import Path

import numpy as np
import pytest
from coremltools.libmilstoragepython import _BlobStorageWriter as BlobWriter

SHAPE = (2, 3, 5)
TYPE = "tensor<fp16, [2, 3, 5]>"
COUNTS = np.arange(30).reshape(SHAPE)


def write_program(folder: Path, body: str = f"{TYPE} y = add(x = x, y = x);", port: str = TYPE):
    text = f"program(1.3) {{\nfunc main<ios18>({port} x) {{\n{body}\n}} -> (y); }}"
    (folder / "model.mil").write_text(text)


def saved(array, version=None) -> bytes:
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.asanyarray(array), version, allow_pickle=True)
    return stream.getvalue()


def with_header(header: str) -> bytes:
    data = COUNTS.astype("<f2").tobytes()
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


@pytest.fixture
def arguments(tmp_path):
    write_program(tmp_path)
    np.save(tmp_path / "x.npy", COUNTS.astype(np.float16))
    return ["mil", "run", tmp_path, "--input", f"x={tmp_path}/x.npy", "--out", tmp_path / "out"]


def refusal(propane, arguments, tmp_path) -> str:
    result = propane.run(*arguments, status=2)
    assert result.stdout == ""
    assert not (tmp_path / "out").exists()
    return result.stderr


SIGNED = COUNTS - 11
READABLE = {
    **{o + d: saved(SIGNED.astype(o + d)) for o in "<>" for d in ["f2", "f4", "f8", "i2", "i8"]},
    **{d: saved(SIGNED.astype(d)) for d in ["i1", ">i4"]},
    **{d: saved((COUNTS * 8).astype(d)) for d in ["u1", ">u2", "<u4", ">u8"]},
    "bool": saved(COUNTS % 3 == 0),
    "fortran": saved(np.asfortranarray(SIGNED, ">f4")),
    "version 2": saved(SIGNED, (2, 0)),
    "version 3": saved(SIGNED, (3, 0)),
    "python 2": with_header("{'descr': '<f2', 'fortran_order': False, 'shape': (2L, 3L, 5L), }\n"),
    "other writer": with_header('{"shape":(2,3,5,),"descr":"<f2","fortran_order":True}'),
}


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@pytest.mark.parametrize("kind", READABLE)
def test_reads_what_numpy_reads_and_writes_what_it_writes(propane, arguments, tmp_path, kind):
    (tmp_path / "x.npy").write_bytes(READABLE[kind])
    propane.run(*arguments)
    want = np.ascontiguousarray(np.load(tmp_path / "x.npy"), np.float16) * 2
    got = np.load(tmp_path / "out/y.npy")
    assert got.dtype == np.float16
    np.testing.assert_array_equal(got, want)


def zipped() -> bytes:
    stream = io.BytesIO()
    np.savez(stream, x=COUNTS)
    return stream.getvalue()


HUGE = "{'descr': '<f2', 'fortran_order': False, 'shape': (4294967296, 4294967296, 9)}"
UNREADABLE = [
    (b"", "empty"),
    (b"1,2,3\n", "not an .npy file"),
    (zipped(), ".npz"),
    (saved(COUNTS)[:7], "ends within its header"),
    (saved(COUNTS)[:40], "ends within its header"),
    (saved(COUNTS)[:-9], "holds 28 of the elements of [2, 3, 5]"),
    (saved(COUNTS) * 2, "one array to a file"),
    (b"\x93NUMPY\x09" + saved(COUNTS)[7:], "version 9"),
    (saved(COUNTS.astype(complex)), "'<c16'"),
    (saved(COUNTS.astype(object)), "'|O'"),
    (saved(COUNTS.astype("U2")), "'<U2'"),
    (saved(np.zeros(SHAPE, [("a", "f4")])), "records"),
    (saved(COUNTS.reshape(6, 5)), "its shape is [6, 5], and `x` is [2, 3, 5]"),
    (saved(np.zeros((2, 0, 5), order="F")), "its shape is [2, 0, 5]"),
    (with_header(HUGE), "cut short"),
    (with_header("{'descr': '<f2', 'shape': (2, 3, 5)}"), "damaged"),
    (with_header("{'descr': '<f2', 'fortran_order': False, 'shape': (-2, 3, 5)}"), "damaged"),
    (with_header("{'descr"), "damaged"),
]


@pytest.mark.parametrize(("data", "cause"), UNREADABLE, ids=[cause for _, cause in UNREADABLE])
def test_refuses_a_bad_array(propane, arguments, tmp_path, data, cause):
    (tmp_path / "x.npy").write_bytes(data)
    message = refusal(propane, arguments, tmp_path)
    assert f"{tmp_path}/x.npy: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([], "add --input x=FILE.npy"),
        (["x.npy"], "NAME=FILE"),
        (["z=x.npy"], "its inputs are: x"),
        (["x=a.npy", "x=b.npy"], "twice"),
        (["x=missing.npy"], "missing.npy"),
    ],
)
def test_refuses_bad_input_flags(propane, arguments, tmp_path, inputs, cause):
    arguments[3:5] = [word for pair in inputs for word in ("--input", pair)]
    assert cause in refusal(propane, arguments, tmp_path)


@pytest.mark.parametrize("value", [128, 0.5, np.nan])
def test_refuses_what_an_integer_input_cannot_hold(propane, arguments, tmp_path, value):
    write_program(
        tmp_path, f'{TYPE} y = cast(x = x, dtype = string("fp16"));', TYPE.replace("fp16", "int8")
    )
    np.save(tmp_path / "x.npy", np.full(SHAPE, value))
    assert "from -128 to 127" in refusal(propane, arguments, tmp_path)


def weighted(path: str, offset: int) -> str:
    blob = f'BLOBFILE(path = string("{path}"), offset = uint64({offset}))'
    return f"{TYPE} w = const()[val = {TYPE}({blob})];\n{TYPE} y = mul(x = x, y = w);"


def enormous(shape: list[int], op: str) -> str:
    kind = f"tensor<fp16, {shape}>"
    return (
        f"tensor<fp16, [1, 1, 1]> s = reduce_sum(x = x, keep_dims = bool(true));\n"
        f"{kind} t = tile(x = s, reps = tensor<int32, [3]>({shape}));\n"
        f"{kind} y = {op}(x = t, y = t);"
    )


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (f"{TYPE} y = atan(x = x);", "model.mil:3: atan: the emulator does not run this op"),
        (f"{TYPE} y = cumsum(x = x, axis = int32(0));", "cumsum"),
        (f"{TYPE} y = frobnicate(x = x);", "frobnicate"),
        ("tensor<fp16, [30]> y = abs(x = x);", "model.mil:3"),
        (f"{TYPE} y = abs(x = ", "model.mil:4:1"),
        (weighted("@model_path/weights/weight.bin", 64), "weights/weight.bin"),
        (weighted("@model_path/../weight.bin", 64), "not in the program's folder"),
        (enormous([16384, 16384, 16384], "add"), "too large"),
        (enormous([1, 16384, 16384], "matmul"), "use smaller tensors"),
    ],
)
def test_refuses_a_bad_program(propane, arguments, tmp_path, body, cause):
    write_program(tmp_path, body)
    assert cause in refusal(propane, arguments, tmp_path)


def test_reads_weights_that_coremltools_wrote(propane, arguments, tmp_path):
    (tmp_path / "weights").mkdir()
    writer = BlobWriter(str(tmp_path / "weights/mask.bin"))
    writer.write_fp16_data(np.ones(7, np.uint16))
    offset = writer.write_fp16_data(SIGNED.astype(np.float16).view(np.uint16).ravel())
    del writer
    write_program(tmp_path, weighted("@model_path/weights/mask.bin", offset))
    assert propane.json(*arguments)["outputs"] == [
        {"name": "y", "dtype": "fp16", "shape": [2, 3, 5], "path": f"{tmp_path}/out/y.npy"}
    ]
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), COUNTS * SIGNED)


def test_warns_and_runs_as_wrongly_as_the_chip(propane, arguments, tmp_path):
    bounds = "begin = tensor<int32, [3]>([0, 0, 2]), size = tensor<int32, [3]>([1, 1, 2])"
    write_program(tmp_path, f"tensor<fp16, [1, 1, 2]> y = slice_by_size(x = x, {bounds});")
    np.save(tmp_path / "x.npy", COUNTS * 2000.0)
    for chip, last in [("m1", np.inf), ("m4", 6000)]:
        result = propane.run(*arguments, "--chip", chip, "--trace")
        assert np.load(tmp_path / "out/y.npy").ravel().tolist() == [4000, last]
        assert ("[R33" in result.stderr) == (chip == "m1")
        assert ("First overflow: `y` (slice_by_size, line 3)" in result.stdout) == (chip == "m1")


def test_trace_names_the_first_of_each_fault(propane, arguments, tmp_path):
    write_program(
        tmp_path,
        f"{TYPE} tiny = mul(x = x, y = fp16(0x1p-24));\n"
        f"{TYPE} lost = mul(x = tiny, y = tiny);\n"
        f"{TYPE} huge = exp(x = x);\n"
        f"{TYPE} y = add(x = huge, y = lost);",
    )
    result = propane.json(*arguments, "--trace")
    assert result["first_underflow"]["value"] == "lost"
    assert result["first_overflow"] == {
        "value": "huge",
        "op": "exp",
        "line": 5,
        "count": 18,
        "elements": 30,
        "unrounded": pytest.approx(np.exp(12), rel=1e-3),
    }


def test_says_when_an_input_does_not_fit_fp16(propane, arguments, tmp_path):
    np.save(tmp_path / "x.npy", np.where(COUNTS == 4, 1e6, 1.0))
    assert "x.npy: warning: 1 of its elements" in propane.run(*arguments).stderr
    result = propane.json(*arguments, "--trace")
    assert (result["first_overflow"]["value"], result["first_underflow"]) == ("x", None)
