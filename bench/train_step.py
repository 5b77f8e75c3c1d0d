"""Times a whole training step on the CPU, in propane and in each of PyTorch's modes.

Both train the same architecture on random tokens, with clipping and AdamW. Each runs in a process
of its own, in alternating rounds, so that a change in the machine's load touches all alike.
"""

import argparse
import array
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
WARM_UP_STEPS = 3


@dataclass
class Result:
    step_ms: list[float] = field(default_factory=list)
    peak_gb: float = 0.0

    @property
    def median_ms(self) -> float:
        return statistics.median(self.step_ms)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="stories110m", help="a preset or a config.json")
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--seq-len", type=int, default=256)
    parser.add_argument("--steps", type=int, default=6, help="timed steps in a round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--compile", action="store_true", help="also try torch.compile")
    parser.add_argument("--propane", default=os.environ.get("PROPANE", ROOT / "build/bin/propane"))
    parser.add_argument("--json", action="store_true")
    # For this script's own child processes.
    parser.add_argument("--torch-mode", help=argparse.SUPPRESS)
    parser.add_argument("--config", help=argparse.SUPPRESS)
    return parser.parse_args()


def time_torch(args: argparse.Namespace) -> list[float]:
    """Empty if this CPU has no such mode."""
    import torch
    import transformers

    bf16 = "bf16" in args.torch_mode
    if bf16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return []
    torch.set_num_threads(args.threads)
    config = transformers.AutoConfig.from_pretrained(args.config, use_cache=False)
    models: Any = transformers.AutoModelForCausalLM
    model = models.from_config(config, attn_implementation="sdpa")
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, betas=(0.9, 0.95), fused=True)

    def find_loss(rows: torch.Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            logits = model(rows[:, :-1]).logits
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())

    forward = torch.compile(find_loss) if "compiled" in args.torch_mode else find_loss
    times = []
    for _ in range(WARM_UP_STEPS + args.steps):
        rows = torch.randint(config.vocab_size, (args.batch_size, args.seq_len + 1))
        start = time.perf_counter()
        forward(rows).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        times.append(1000 * (time.perf_counter() - start))
    return times[WARM_UP_STEPS:]


def run_child(command: list[object], result: Result) -> str:
    """Returns its standard output, and notes its peak memory."""
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    result.peak_gb = max(result.peak_gb, usage.ru_maxrss * unit_bytes / 1e9)
    return output


def run_propane(args: argparse.Namespace, folder: Path, result: Result) -> None:
    steps = WARM_UP_STEPS + args.steps
    # Which rows of the embedding are read makes no difference, and any vocabulary has these.
    ids = random.choices(range(256), k=steps * args.batch_size * args.seq_len + 1)
    (folder / "tokens.bin").write_bytes(array.array("H", ids).tobytes())
    flags = {
        "--model": args.model,
        "--data": folder / "tokens.bin",
        "--out": folder / "run",
        "--steps": steps,
        "--batch-size": args.batch_size,
        "--seq-len": args.seq_len,
        "--threads": args.threads,
        "--device": "cpu",
        "--val-fraction": 0,
    }
    words = [word for pair in flags.items() for word in pair]
    run_child([args.propane, "train", "--overwrite", *words], result)
    lines = (folder / "run/metrics.jsonl").read_text().splitlines()
    result.step_ms += [json.loads(line)["step_ms"] for line in lines[WARM_UP_STEPS:]]


def measure(args: argparse.Namespace) -> dict[str, Result]:
    modes = ["PyTorch fp32", "PyTorch bf16 autocast"]
    modes += [f"{mode}, compiled" for mode in modes if args.compile]
    results = {name: Result() for name in ["propane", *modes]}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for _ in range(args.rounds):
            run_propane(args, folder, results["propane"])
            for mode in modes:
                own_flags = ["--torch-mode", mode, "--config", folder / "run"]
                output = run_child([sys.executable, *sys.argv, *own_flags], results[mode])
                results[mode].step_ms += json.loads(output)
    return {name: result for name, result in results.items() if result.step_ms}


def report(args: argparse.Namespace, results: dict[str, Result]) -> None:
    best = min((name for name in results if name != "propane"), key=lambda n: results[n].median_ms)
    ratio = results[best].median_ms / results["propane"].median_ms
    if args.json:
        modes = {n: {"step_ms": r.median_ms, "peak_gb": r.peak_gb} for n, r in results.items()}
        print(json.dumps({"model": args.model, "modes": modes, "best_peer": best, "ratio": ratio}))
        return
    print(f"{args.model}, batch {args.batch_size}, sequence {args.seq_len}, {args.threads} threads")
    print(f"{'':32}{'median ms':>10}{'least':>10}{'most':>10}{'peak GB':>10}")
    for name, r in results.items():
        times = "".join(f"{ms:10.1f}" for ms in (r.median_ms, min(r.step_ms), max(r.step_ms)))
        print(f"{name:32}{times}{r.peak_gb:10.2f}")
    print(f"propane is {ratio:.2f} times as fast as {best}")


def main() -> None:
    args = parse_arguments()
    if args.torch_mode:
        print(json.dumps(time_torch(args)))
    else:
        report(args, measure(args))


if __name__ == "__main__":
    main()
