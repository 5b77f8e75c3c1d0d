"""Times prefill and decoding on the CPU, in propane and in llama.cpp, at each width of weight.

Both run the same weights, which propane exports, on the same threads. Each reads a prompt and then
decodes after it, with no sampling, in a process of its own: for one sequence, and for several at
once. Rounds alternate, so that a change in the machine's load touches both alike. Last comes what a
batch is predicted to gain on the engine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from runs import PROPANE

WIDTHS = ("f32", "f16", "bf16", "int8")

ENGINE_CONTEXT, ENGINE_SEQUENCES = 512, 16

Rates = dict[str, float]  # Tokens a second, by phase.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--widths", nargs="+", choices=WIDTHS, default=WIDTHS)
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--propane", default=PROPANE)
    parser.add_argument(
        "--llama-cpp",
        type=Path,
        default=os.environ.get("LLAMA_CPP", Path.home() / ".cache/propane/llama"),
        help="the folder that holds llama.cpp's programs, in bin/",
    )
    parser.add_argument("--json", action="store_true")
    return parser.parse_args()


def run(*command: object) -> str:
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    except FileNotFoundError:
        sys.exit(f"{command[0]} is missing; run `make build` and `scripts/setup.sh llama`")
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def export(args: argparse.Namespace, width: str, folder: Path) -> tuple[Path, Path]:
    """The model for propane, which makes its own int8, and the model for llama.cpp."""
    dtype = "f32" if width == "int8" else width
    ours, theirs = folder / dtype, folder / f"{dtype}.gguf"
    for form, path in (("hf", ours), ("gguf", theirs)):
        if not path.exists():
            flags = ("--format", form, "--dtype", dtype, "--out", path)
            run(args.propane, "export", "--model", args.model, *flags)
    if width != "int8":
        return ours, theirs
    run(args.llama_cpp / "bin/llama-quantize", theirs, folder / "int8.gguf", "Q8_0")
    return ours, folder / "int8.gguf"


def bench(args: argparse.Namespace, model: Path | str, *flags: object) -> dict[str, Any]:
    output = run(
        *(args.propane, "bench", "generate", "--model", model, "--device", "cpu", "--json"),
        *("--runs", 1, "--threads", args.threads, *flags),
    )
    return {row["name"]: row for row in json.loads(output)["rows"]}


def time_propane(args: argparse.Namespace, model: Path, width: str) -> Rates:
    flags = ["--prompt-tokens", args.prompt_tokens, "--max-tokens", args.max_tokens]
    flags += ["--quantize", "w8" if width == "int8" else "none"]
    one, many = (bench(args, model, *flags, "--batch-size", n) for n in (1, args.batch_size))
    return {
        "prefill": one["prefill"]["tokens_per_s"],
        "decode": one["decode"]["tokens_per_s"],
        "batch": many["decode"]["tokens_per_s"],
    }


def time_llama_cpp(args: argparse.Namespace, model: Path) -> Rates:
    """Each rate is the better of those with flash attention and without."""

    def rates(flash: str) -> Rates:
        output = run(
            *(args.llama_cpp / "bin/llama-batched-bench", "-m", model, "-ngl", 0, "-fa", flash),
            *("-t", args.threads, "-tb", args.threads, "--output-format", "jsonl"),
            *("-npp", args.prompt_tokens, "-ntg", args.max_tokens, "-npl", f"1,{args.batch_size}"),
            *("-c", args.batch_size * (args.prompt_tokens + args.max_tokens)),
        )
        one, many = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
        return {"prefill": one["speed_pp"], "decode": one["speed_tg"], "batch": many["speed_tg"]}

    with_flash, without = rates("on"), rates("off")
    return {phase: max(rate, without[phase]) for phase, rate in with_flash.items()}


def predict_engine(args: argparse.Namespace) -> dict[int, float]:
    """Returns the predicted tokens a second on an M4, by the number of sequences."""
    flags = ("--chip", "m4", "--prompt-tokens", ENGINE_CONTEXT - 1, "--max-tokens", 1)
    return {
        n: 1000 * n / bench(args, args.model, *flags, "--batch-size", n)["decode"]["predicted_ms"]
        for n in (1, ENGINE_SEQUENCES)
    }


def measure(args: argparse.Namespace) -> list[dict[str, Any]]:
    rounds: dict[str, list[tuple[Rates, Rates]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        models = {width: export(args, width, Path(folder)) for width in args.widths}
        for _ in range(args.rounds):
            for width, (ours, theirs) in models.items():
                pair = time_propane(args, ours, width), time_llama_cpp(args, theirs)
                rounds[width].append(pair)
    rows = []
    for phase in ("prefill", "decode", "batch"):
        for width, pairs in rounds.items():
            ratios = [ours[phase] / theirs[phase] for ours, theirs in pairs]
            rows.append(
                {
                    "phase": phase,
                    "width": width,
                    "propane": statistics.median(ours[phase] for ours, _ in pairs),
                    "llama_cpp": statistics.median(theirs[phase] for _, theirs in pairs),
                    "ratio": statistics.median(ratios),
                    "least_ratio": min(ratios),
                    "most_ratio": max(ratios),
                    "gain": statistics.median(ours[phase] / ours["decode"] for ours, _ in pairs),
                }
            )
    return rows


def main() -> None:
    args = parse_arguments()
    rows, engine = measure(args), predict_engine(args)
    if args.json:
        result = {"model": args.model, "threads": args.threads, "rows": rows}
        print(json.dumps(result | {"predicted_engine_tokens_per_s": engine}))
        return
    print(
        f"{args.model}, {args.threads} threads: tokens/s for a prompt of {args.prompt_tokens} and "
        f"{args.max_tokens} after it, the median of {args.rounds} rounds. A batch decodes "
        f"{args.batch_size} sequences."
    )
    print(
        f"{'':14}{'propane':>10}{'llama.cpp':>11}{'ratio':>8}  (least to most)  over one decoding"
    )
    for row in rows:
        print(
            "{phase:8}{width:6}{propane:10.1f}{llama_cpp:11.1f}{ratio:8.2f}  "
            "({least_ratio:.2f} to {most_ratio:.2f}){gain:10.2f}".format(**row)
        )
    one, many = engine.values()
    print(
        f"Predicted for an M4 at a context of {ENGINE_CONTEXT}: {one:.0f} tokens/s for one "
        f"sequence and {many:.0f} for {ENGINE_SEQUENCES}, which is {many / one:.2f} times as many."
    )


if __name__ == "__main__":
    main()
