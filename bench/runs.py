"""Runs propane and its peers in processes of their own, and gathers their times and memory."""

import array
import ctypes.util
import json
import os
import random
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

PROPANE = os.environ.get("PROPANE", Path(__file__).resolve().parents[1] / "build/bin/propane")


@dataclass
class Result:
    step_ms: list[float] = field(default_factory=list)
    peak_gb: float = 0.0

    @property
    def median_ms(self) -> float:
        return statistics.median(self.step_ms)


def run_child(
    command: Sequence[object], result: Result, env: Mapping[str, str] | None = None
) -> str:
    """Returns its standard output, and notes its peak resident memory."""
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=env) as child:
        assert child.stdout is not None
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    result.peak_gb = max(result.peak_gb, usage.ru_maxrss * unit_bytes / 1e9)
    return output


def run_peer(flags: Sequence[object], result: Result) -> None:
    """Runs this script again with more flags, on tcmalloc, as PyTorch's tuning guide advises."""
    env = dict(os.environ)
    if sys.platform == "linux":
        library = ctypes.util.find_library("tcmalloc_minimal")
        env["LD_PRELOAD"] = library or sys.exit("tcmalloc is missing; run scripts/setup.sh bench")
    result.step_ms += json.loads(run_child([sys.executable, *sys.argv, *flags], result, env))


def torch_precisions() -> list[str]:
    """PyTorch emulates bf16 on a CPU without it, at a third of the speed of fp32."""
    probe = """
import torch
native = torch.cpu._is_avx512_bf16_supported()
emulated = torch.backends.cpu.get_cpu_capability() == "AVX512" and not native
print(torch.ops.mkldnn._is_mkldnn_bf16_supported() and not emulated)"""
    has_bf16 = run_child([sys.executable, "-c", probe], Result()).strip() == "True"
    return ["fp32", "bf16"] if has_bf16 else ["fp32"]


def random_tokens(folder: Path, count: int) -> Path:
    # Which rows of the embedding are read makes no difference, and any vocabulary has these.
    path = folder / "tokens.bin"
    path.write_bytes(array.array("H", random.choices(range(256), k=count)).tobytes())
    return path


def train(
    propane: object,
    out: Path,
    flags: Mapping[str, object],
    warm_up: int,
    result: Result,
    *switches: str,
) -> None:
    """Trains on the CPU, and notes the steps after the first `warm_up`."""
    words = [word for pair in flags.items() for word in pair]
    fixed = ["--overwrite", "--out", out, "--device", "cpu", "--val-fraction", 0]
    run_child([propane, "train", *fixed, *words, *switches], result)
    lines = (out / "metrics.jsonl").read_text().splitlines()
    result.step_ms += [json.loads(line)["step_ms"] for line in lines[warm_up:]]
