#!/usr/bin/env python3
"""Fits the cost model's constants to published timings, and reports its error.

Each row of the timings file becomes a MIL program, whose work `propane mil cost` counts. Only the
rates are fitted here. docs/emulator.md describes the file and the method.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Mask = NDArray[np.bool_]

ROOT = Path(__file__).resolve().parents[1]
RATES_HEADER = ROOT / "src/target/rates.h"

# Where the fit starts, and what holds where no row bears on a constant: dispatch in ms, TFLOP/s and
# weight GB/s. They are published peaks and floors (docs/emulator.md), or else a relative's.
CHIPS = {
    "m1": (0.21, 12.0, 51.0),
    "m2-pro": (0.21, 12.0, 51.0),
    "m3-pro": (0.19, 18.2, 51.0),
    "m3-ultra": (0.15, 18.2, 66.0),
    "m4": (0.08, 18.6, 57.0),
    "m4-max": (0.08, 18.6, 57.0),
    "m5": (0.07, 19.3, 57.0),
    "m5-pro": (0.11, 19.6, 145.0),
    "m5-max": (0.09, 19.3, 145.0),
}
SHARED = {"kSurfaceGbPerS": 34.0, "kSlowWeightGbPerS": 34.0, "kInt8Speedup": 1.87}
# No row bears on it, so it is assumed and not fitted.
VECTOR_GIGA_ELEMENTS_PER_S = 50.0
# A `call` row also times the host's copies. Their rate is fitted for each chip and then discarded.
COPY_GB_PER_S = 10.0

# An error beyond this counts in proportion to its size, not its square: the rows have outliers.
NOISE = 0.05
# The pull towards the starting values: one stray row does not outweigh a published peak.
PRIOR_WEIGHT = 0.03
# Of rows that time host copies too, or of which a parameter is unpublished.
LOOSE_ROW_WEIGHT = 0.25

COUNTS = [
    "fp16_flops",
    "int8_flops",
    "vector_elements",
    "weight_bytes",
    "slow_weight_bytes",
    "surface_bytes",
]


def tensor(shape: list[int], dtype: str = "fp16") -> str:
    return f"tensor<{dtype}, {shape}>"


class Writer:
    """Writes the program of one row."""

    def __init__(self, workload: dict[str, Any]) -> None:
        self.workload = workload
        self.io_dtype: str = workload["io_dtype"] or "fp16"
        self.inputs: list[str] = []
        self.lines: list[str] = []
        self.boundary_bytes = 0
        self.offset = 64

    def op(self, shape: list[int], call: str, dtype: str = "fp16") -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{tensor(shape, dtype)} {name} = {call};")
        return name

    def cast(self, shape: list[int], x: str, dtype: str) -> str:
        self.boundary_bytes += int(np.prod(shape)) * (4 if self.io_dtype == "fp32" else 2)
        if self.io_dtype == "fp16":
            return x
        return self.op(shape, f'cast(dtype = string("{dtype}"), x = {x})', dtype)

    def input(self, shape: list[int]) -> str:
        name = f"i{len(self.inputs)}"
        self.inputs.append(f"{tensor(shape, self.io_dtype)} {name}")
        return self.cast(shape, name, "fp16")

    def weight(self, shape: list[int]) -> str:
        if self.workload["weights"] == "dynamic":
            return self.input(shape)
        path = 'path = string("@model_path/weights/weight.bin")'
        blob = f"(BLOBFILE({path}, offset = uint64({self.offset})))"
        if not self.workload.get("weights_probably_shared"):
            self.offset += 64 + 2 * int(np.prod(shape))
        if self.workload["dtype"] == "fp16":
            return self.op(shape, f"const()[val = {tensor(shape)}{blob}]")
        data = f"quantized_data = {tensor(shape, 'int8')}{blob}"
        rest = "axis = int32(0), scale = fp16(1), zero_point = int8(0)"
        return self.op(shape, f"constexpr_affine_dequantize()[{data}, {rest}]")

    def layer(self, shape: list[int], x: str) -> tuple[list[int], str]:
        w = self.workload
        if w["op"] == "conv":
            lost = [size - 1 if w["padding"] == "valid" else 0 for size in w["kernel"]]
            weight = self.weight([w["out_channels"], shape[1], *w["kernel"]])
            shape = [shape[0], w["out_channels"], shape[2] - lost[0], shape[3] - lost[1]]
            call = f'conv(pad_type = string("{w["padding"]}"), weight = {weight}, x = {x})'
        elif w["op"] == "matmul":
            shape = [*shape[:-1], w["n"]]
            call = f"matmul(x = {x}, y = {self.weight([1, 1, w['k'], w['n']])})"
        else:
            axis = f"axis = int32({w['axis']}), " if "axis" in w else ""
            call = f"{w['op']}({axis}x = {x})"
        return shape, self.op(shape, call)

    def program(self) -> str:
        w = self.workload
        if w["op"] == "conv":
            shape = [w["batch"], w["in_channels"], w["height"], w["width"]]
        else:
            shape = w.get("shape") or [1, 1, w["m"] or 1, w["k"]]
        x = self.input(shape)
        for depth in range(w["depth"]):
            if depth > 0 and w["dtype"] == "w8a8":
                call = f'quantize(input = {x}, output_dtype = string("int8"), scale = fp16(1))'
                x = self.op(
                    shape, f"dequantize(input = {self.op(shape, call, 'int8')}, scale = fp16(1))"
                )
            shape, x = self.layer(shape, x)
        x = self.cast(shape, x, self.io_dtype)
        body = "\n".join(self.lines)
        inputs = ", ".join(self.inputs)
        return f"program(1.3) {{ func main<ios18>({inputs}) {{\n{body}\n}} -> ({x}); }}"


@dataclass(frozen=True)
class Rows:
    ids: list[str]
    chip: NDArray[np.int64]
    work: dict[str, Vector]
    copied_bytes: Vector
    measured_ms: Vector
    weight: Vector
    groups: dict[str, Mask]


def chip_name(row: dict[str, Any]) -> str:
    return str(row["chip"]).lower().replace(" ", "-")


def read_rows(timings: Path, propane: Path) -> Rows:
    rows = json.loads(timings.read_text())["timings"]
    rows = [row for row in rows if row["timer"] != "step" and chip_name(row) in CHIPS]
    works, copied = [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.mil"
        for row in rows:
            writer = Writer(row["workload"])
            path.write_text(writer.program())
            command = [str(propane), "mil", "cost", str(path), "--chip", chip_name(row), "--json"]
            works.append(json.loads(subprocess.check_output(command))["work"])
            copied.append(writer.boundary_bytes if row["timer"] == "call" else 0)

    complete = np.array([not row.get("incomplete") for row in rows])
    is_eval = np.array([row["timer"] == "eval" for row in rows])
    is_input = np.array([row["workload"]["weights"] == "dynamic" for row in rows])
    return Rows(
        ids=[row["id"] for row in rows],
        chip=np.array([list(CHIPS).index(chip_name(row)) for row in rows]),
        work={name: np.array([work[name] for work in works], float) for name in COUNTS},
        copied_bytes=np.array(copied, float),
        measured_ms=np.array([row["measured_ms"] for row in rows]),
        weight=np.where(complete & is_eval, 1.0, LOOSE_ROW_WEIGHT),
        groups={
            "eval, baked weights": complete & is_eval & ~is_input,
            "eval, input weights": complete & is_eval & is_input,
            "call, with copies": complete & ~is_eval,
        },
    )


# The logarithms of four constants for each chip, then of the shared ones.
PRIOR: Vector = np.log(
    [value for rates in CHIPS.values() for value in (*rates, COPY_GB_PER_S)] + list(SHARED.values())
)
# The starting rate of the copies is only a guess.
PULL: Vector = PRIOR_WEIGHT * np.array([1, 1, 1, 0.02] * len(CHIPS) + [1] * len(SHARED))
# No chip computes faster than its published peak.
IS_PEAK: Mask = np.array([False, True, False, False] * len(CHIPS) + [False] * len(SHARED))


def unpack(logs: Vector) -> tuple[Vector, Vector]:
    values = np.exp(logs)
    return values[: -len(SHARED)].reshape(len(CHIPS), 4), values[-len(SHARED) :]


def predict_ms(logs: Vector, rows: Rows) -> Vector:
    """The formula of src/target/cost.cpp, plus the host's copies."""
    by_chip, (surface, slow, int8_speedup) = unpack(logs)
    dispatch, tflops, weights, copy = by_chip[rows.chip].T
    work = rows.work
    bandwidth = np.maximum(
        work["weight_bytes"] / weights + work["slow_weight_bytes"] / slow,
        work["surface_bytes"] / surface,
    )
    compute = (work["fp16_flops"] + work["int8_flops"] / int8_speedup) / (tflops * 1e3)
    compute += work["vector_elements"] / VECTOR_GIGA_ELEMENTS_PER_S
    busy_ns = np.maximum(bandwidth, compute) + rows.copied_bytes / copy
    return np.asarray(dispatch + busy_ns / 1e6)


def fit(rows: Rows, weight: Vector) -> Vector:
    """Minimises the Huber loss of the log error, by damped Gauss-Newton steps."""
    logs, identity = PRIOR.copy(), np.eye(len(PRIOR))
    for _ in range(60):
        predicted = np.log(predict_ms(logs, rows))
        error = predicted - np.log(rows.measured_ms)
        nudged = np.array([np.log(predict_ms(logs + 1e-5 * axis, rows)) for axis in identity])
        slopes = (nudged - predicted) / 1e-5
        weighted = slopes * (weight * NOISE / np.maximum(np.abs(error), NOISE))
        gradient = weighted @ error + PULL * (logs - PRIOR)
        curvature = weighted @ slopes.T + np.diag(PULL + 0.02)
        logs -= 0.5 * np.linalg.solve(curvature, gradient)
        logs = np.where(IS_PEAK, np.minimum(logs, PRIOR), logs)
    return logs


def leave_one_out_ms(rows: Rows) -> Vector:
    """Each row, as predicted by a fit to all the others."""
    index = np.arange(len(rows.ids))
    return np.array([predict_ms(fit(rows, rows.weight * (index != i)), rows)[i] for i in index])


def header_text(logs: Vector) -> str:
    by_chip, shared = unpack(logs)
    chips = "".join(
        f'    {{"{chip}", {rates[0]:.3g}, {rates[1]:.3g}, {rates[2]:.3g}}},\n'
        for chip, rates in zip(CHIPS, by_chip, strict=True)
    )
    constants = dict(zip(SHARED, shared, strict=True))
    constants["kVectorGigaElementsPerS"] = np.float64(VECTOR_GIGA_ELEMENTS_PER_S)
    lines = "".join(f"inline constexpr double {k} = {v:.3g};\n" for k, v in constants.items())
    return f"""\
// The cost model's constants. Written by scripts/fit_cost_model.py: run it rather than edit this.
#pragma once

#include <string_view>

namespace propane::target {{

struct Rates {{
  std::string_view chip;
  double dispatch_ms;
  double tflops;
  double weight_gb_per_s;
}};

// clang-format off
inline constexpr Rates kRates[] = {{
{chips}}};
// clang-format on

{lines}
}}  // namespace propane::target
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", type=Path, help="a JSON file of timings")
    parser.add_argument("--propane", type=Path, default=ROOT / "build/bin/propane")
    parser.add_argument("--out", type=Path, default=RATES_HEADER, help="the header to write")
    parser.add_argument("--rows", action="store_true", help="also print each row's error")
    args = parser.parse_args()
    try:
        rows = read_rows(args.timings, args.propane)
    except (OSError, ValueError, KeyError, subprocess.CalledProcessError) as error:
        sys.exit(f"{args.timings}: {error!r}; see docs/emulator.md, and run `make build`")

    logs = fit(rows, rows.weight)
    args.out.write_text(header_text(logs))
    fitted = predict_ms(logs, rows) / rows.measured_ms - 1
    held_out = leave_one_out_ms(rows) / rows.measured_ms - 1
    if args.rows:
        for name, inside, outside in zip(rows.ids, fitted, held_out, strict=True):
            print(f"{name:40} {inside:+7.1%} {outside:+7.1%}")
    print("rows                  count   fitted: median, 90th   left out: median, 90th")
    for name, mask in rows.groups.items():
        if mask.any():
            a, b, c, d = np.percentile(np.abs([fitted[mask], held_out[mask]]), [50, 90], 1).T.flat
            print(f"{name:21} {mask.sum():5} {a:16.1%} {b:5.1%} {c:18.1%} {d:5.1%}")


if __name__ == "__main__":
    main()
