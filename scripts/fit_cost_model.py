#!/usr/bin/env python3
"""Fits the cost model's constants to published timings, and reports its error.

Each row of a timings file names MIL programs or describes one, and `propane mil cost` counts the
work of their tasks. Only the rates are fitted here. CONTRIBUTING.md describes files and method.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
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
# weight GB/s. They are published peaks and floors, or else a relative's.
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
# Few rows bear on a chip's other three rates, so each is a factor on a value that all chips share.
RATES = ["dispatch_ms", "tflops", "weight_gb_per_s"]
FACTORS = ["surface_gb_per_s", "giga_elements_per_s", "copy_gb_per_s"]
# The starting values of those three, the second for each published TFLOP/s, then of the constants.
SHARED = {
    "surface": 34.0,
    "elements": 3.0,
    "copy": 10.0,
    "kScratchGbPerS": 68.0,
    "kSlowWeightGbPerS": 34.0,
    "kInt8Speedup": 1.87,
    "kTaskNs": 40.0,
    "kTransposePasses": 2.0,
    "kRowBroadcastPasses": 16.0,
}

# An error beyond this counts in proportion to its size, not its square: the rows have outliers.
NOISE = 0.05
# The pull towards the starting values: one stray row does not outweigh a published peak.
PRIOR_WEIGHT = 0.03
# Each group's weight in the fit. Training gives its weights as inputs, and few rows time that.
GROUPS = {
    "products, baked weights": 1.0,
    "products, input weights": 2.0,
    "products, with copies": 0.5,
    "products, incomplete": 0.25,
    "training layers": 1.0,
    "encoders, with copies": 1.0,
    "other programs": 0.5,
    "the doctor's layers": 2.0,
}


def tensor(shape: list[int], dtype: str = "fp16") -> str:
    return f"tensor<{dtype}, {shape}>"


class Writer:
    """Writes the program of one row."""

    def __init__(self, workload: dict[str, Any]) -> None:
        self.workload = workload
        self.io_dtype: str = workload["io_dtype"] or "fp16"
        self.inputs: list[str] = []
        self.lines: list[str] = []
        self.offset = 64

    def op(self, shape: list[int], call: str, dtype: str = "fp16") -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{tensor(shape, dtype)} {name} = {call};")
        return name

    def cast(self, shape: list[int], x: str, dtype: str) -> str:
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
        if w["op"] == "matmul" and w["weights"] == "dynamic":
            # Those who timed these stored the activations with channels first.
            x = self.input([1, 1, shape[3], shape[2]])
            x = self.op(shape, f"transpose(perm = tensor<int32, [4]>([0, 1, 3, 2]), x = {x})")
        else:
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
class Row:
    name: str
    group: str
    family: str  # Cross-validation leaves out a family, or a source, at a time.
    source: str
    chip: str
    texts: list[str]
    measured_ms: float
    has_copies: bool


def read_report(report: dict[str, Any], path: Path) -> Iterator[Row]:
    """Reads the times that `propane doctor --json` measured."""
    if report["engine"] != "ane":
        raise ValueError(f"{path} was not measured on a Neural Engine")
    for check in report["parts"]["layers"]:
        if check["verdict"] == "ok":
            name, texts, ms = check["name"], [check["data"]["text"]], check["data"]["median_ms"]
            family = name.split(":")[0]
            yield Row(
                name, "the doctor's layers", family, str(path), report["chip"], texts, ms, False
            )


def read_rows(timings: Path) -> Iterator[Row]:
    contents = json.loads(timings.read_text())
    if "parts" in contents:
        yield from read_report(contents, timings)
        return
    programs = timings.with_name("timed.jsonl")
    lines = programs.read_text().splitlines() if programs.exists() else []
    texts = {program["name"]: program["text"] for program in map(json.loads, lines)}
    for index, row in enumerate(contents["timings"]):
        chip = str(row["chip"]).lower().replace(" ", "-")
        has_copies = row["timer"] == "call"
        if row["timer"] == "step" or not re.fullmatch(r"m\d(-\w+)?", chip):
            continue
        if "programs" in row:
            name, kind, source = row["programs"][0], row["kind"], row["source_repo"]
            group, family = "other programs", kind
            if kind.startswith("train"):
                group, family = "training layers", name.split("/")[0]
            elif kind in ("attention", "layer"):
                group = "encoders, with copies"
            parts = [texts[part] for part in row["programs"]]
        else:
            name, family, source = row["id"], str(index % 10), row.get("source", "").split(" ")[0]
            weights = "input" if row["workload"]["weights"] == "dynamic" else "baked"
            group = "products, with copies" if has_copies else f"products, {weights} weights"
            if row.get("incomplete"):
                group = "products, incomplete"
            parts = [Writer(row["workload"]).program()]
        measured_ms = row["measured_ms"] / row.get("repeats", 1)
        yield Row(name, group, family, source, chip, parts, measured_ms, has_copies)


def count(text: str, chip: str, propane: Path) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.mil"
        path.write_text(text)
        command = [str(propane), "mil", "cost", str(path), "--chip", chip, "--json"]
        return json.loads(subprocess.check_output(command))


# The logarithms of each chip's rates and factors, then of the shared values.
WIDTH = len(RATES + FACTORS)
PRIOR: Vector = np.log(
    [value for rates in CHIPS.values() for value in (*rates, 1, 1, 1)] + list(SHARED.values())
)
# Hosts copy at very different rates, and most shared values start from a guess.
PULL: Vector = PRIOR_WEIGHT * np.array([1, 3, 1, 3, 1, 0.1] * len(CHIPS) + [0.3] * len(SHARED))
# No chip computes faster than its published peak.
IS_PEAK: Mask = np.array(([False, True] + [False] * 4) * len(CHIPS) + [False] * len(SHARED))


def unpack(logs: Vector) -> tuple[Vector, Vector]:
    """Returns each chip's rates, and the constants."""
    values = np.exp(logs)
    by_chip, shared = values[: -len(SHARED)].reshape(-1, WIDTH), values[-len(SHARED) :]
    by_chip[:, len(RATES) :] *= shared[: len(FACTORS)]
    by_chip[:, 4] *= [peak for _, peak, _ in CHIPS.values()]
    return by_chip, shared[len(FACTORS) :]


class Model:
    """The formula of src/target/cost.cpp, over the tasks of all rows."""

    def __init__(self, rows: list[Row], propane: Path) -> None:
        costs = [[count(text, row.chip, propane) for text in row.texts] for row in rows]
        self.chip = np.array([list(CHIPS).index(parts[0]["rates_of"]) for parts in costs])
        self.dispatches = np.array([len(parts) for parts in costs])
        port_bytes = np.array([sum(part["port_bytes"] for part in parts) for parts in costs])
        self.copied_bytes = port_bytes * [row.has_copies for row in rows]
        self.measured_ms = np.array([row.measured_ms for row in rows])
        tasks = [
            (index, *task["work"].values())
            for index, parts in enumerate(costs)
            for part in parts
            for task in part["by_task"]
        ]
        distinct, self.repeats = np.unique(tasks, axis=0, return_counts=True)
        self.row = distinct[:, 0].astype(int)
        self.work = dict(zip(costs[0][0]["work"], distinct.T[1:].copy(), strict=True))

    def ratios(self, logs: Vector) -> Vector:
        """Returns each row's predicted time over its published one."""
        by_chip, (scratch, slow, int8_speedup, task_ns, transpose, broadcast) = unpack(logs)
        _, tflops, weight, surface, vector, _ = by_chip[self.chip[self.row]].T
        work = self.work
        bandwidth = np.maximum(
            work["weight_bytes"] / weight + work["slow_weight_bytes"] / slow,
            work["surface_bytes"] / surface + work["scratch_bytes"] / scratch,
        )
        flops = work["fp16_flops"] + work["int8_flops"] / int8_speedup
        elements = work["vector_elements"] + transpose * work["transposed_elements"]
        elements += broadcast * work["row_broadcast_elements"]
        compute = work["tasks"] * task_ns + np.maximum(flops / (tflops * 1e3), elements / vector)
        busy_ns = np.bincount(self.row, self.repeats * np.maximum(bandwidth, compute))
        dispatch_ms, *_, copy = by_chip[self.chip].T
        total_ms = self.dispatches * dispatch_ms + (busy_ns + self.copied_bytes / copy) / 1e6
        return np.asarray(total_ms / self.measured_ms)

    def slopes(self, logs: Vector) -> Vector:
        """A row depends on one chip, so one nudge serves the same rate of all chips."""
        index = np.arange(len(logs))
        is_shared = index >= WIDTH * len(CHIPS)
        nudge = np.where(is_shared, index, index % WIDTH)
        slopes = np.zeros((len(logs), len(self.chip)))
        for axis in (nudge == each for each in np.unique(nudge)):
            up, down = self.ratios(logs + 0.01 * axis), self.ratios(logs - 0.01 * axis)
            slopes[axis] = np.log(up / down) / 0.02
        return np.asarray(slopes * (is_shared[:, None] | (index[:, None] // WIDTH == self.chip)))

    def fit(self, weight: Vector) -> Vector:
        """Minimises the Huber loss of the log error, by damped Gauss-Newton steps."""
        logs = PRIOR.copy()
        for _ in range(60):
            error, slopes = np.log(self.ratios(logs)), self.slopes(logs)
            weighted = slopes * (weight * NOISE / np.maximum(np.abs(error), NOISE))
            gradient = weighted @ error + PULL * (logs - PRIOR)
            curvature = weighted @ slopes.T + np.diag(PULL + 0.02)
            free = ~(IS_PEAK & (logs >= PRIOR) & (gradient < 0))
            logs[free] -= 0.5 * np.linalg.solve(curvature[np.ix_(free, free)], gradient[free])
            logs = np.where(IS_PEAK, np.minimum(logs, PRIOR), logs)
        return logs

    def left_out(self, weight: Vector, folds: list[str]) -> Vector:
        """Returns each row's ratio under a fit to the other folds."""
        ratios = np.zeros(len(folds))
        for mask in (np.array(folds) == fold for fold in set(folds)):
            ratios[mask] = self.ratios(self.fit(weight * ~mask))[mask]
        return ratios


def header_text(logs: Vector) -> str:
    by_chip, constants = unpack(logs)
    members = "".join(f"  double {name};\n" for name in RATES + FACTORS)
    chips = "".join(
        f'    {{"{chip}", {", ".join(f"{rate:.3g}" for rate in rates)}}},\n'
        for chip, rates in zip(CHIPS, by_chip, strict=True)
    )
    lines = "".join(
        f"inline constexpr double {name} = {value:.3g};\n"
        for name, value in zip(list(SHARED)[len(FACTORS) :], constants, strict=True)
    )
    return f"""\
// The cost model's constants. Written by scripts/fit_cost_model.py: run it rather than edit this.
#pragma once

#include <string_view>

namespace propane::target {{

struct Rates {{
  std::string_view chip;
{members}}};

// clang-format off
inline constexpr Rates kRates[] = {{
{chips}}};
// clang-format on

{lines}
}}  // namespace propane::target
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "timings", type=Path, nargs="+", help="files of timings, or doctor's reports"
    )
    parser.add_argument("--propane", type=Path, default=ROOT / "build/bin/propane")
    parser.add_argument("--out", type=Path, default=RATES_HEADER, help="the header to write")
    parser.add_argument("--rows", action="store_true", help="also print each row's errors")
    args = parser.parse_args()
    try:
        rows = [row for timings in args.timings for row in read_rows(timings)]
        model = Model(rows, args.propane)
    except (OSError, ValueError, LookupError, subprocess.CalledProcessError) as error:
        sys.exit(f"{error!r}; see CONTRIBUTING.md, and run `make build`")

    weight = np.array([GROUPS[row.group] for row in rows])
    logs = model.fit(weight)
    args.out.write_text(header_text(logs))
    by_family = model.left_out(weight, [row.family for row in rows])
    by_source = model.left_out(weight, [row.source for row in rows])
    errors = np.array([model.ratios(logs), by_family, by_source]).T - 1
    if args.rows:
        for row, its_errors in zip(rows, errors, strict=True):
            print(f"{row.name:56} {row.chip:8}", *(f"{error:+7.1%}" for error in its_errors))
    print("median, 90th percentile  rows          fitted  without family  without source")
    for group in GROUPS:
        of_group = np.abs(errors[[row.group == group for row in rows]])
        if len(of_group):
            columns = np.percentile(of_group, [50, 90], axis=0).T
            print(f"{group:24} {len(of_group):4}", *(f"{a:8.1%} {b:6.1%}" for a, b in columns))


if __name__ == "__main__":
    main()
