"""Times prefill and decoding on the CPU, in propane and in llama.cpp, at each width of weight.

Both run the same weights, which propane exports, on the same threads. Each reads a prompt and then
decodes after it, with no sampling, in a process of its own. Rounds alternate, so that a change in
the machine's load touches both alike.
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

ROOT = Path(__file__).resolve().parents[1]
PHASES = ("prefill", "decode")
WIDTHS = ("f32", "f16", "bf16", "int8")

Rates = dict[str, float]  # Tokens a second, by phase.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--widths", nargs="+", choices=WIDTHS, default=WIDTHS)
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--propane", default=os.environ.get("PROPANE", ROOT / "build/bin/propane"))
    parser.add_argument(
        "--llama-cpp",
        type=Path,
        default=os.environ.get("LLAMA_CPP", Path.home() / ".cache/propane/llama"),
        help="the folder that holds bin/llama-bench and bin/llama-quantize",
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


def time_propane(args: argparse.Namespace, model: Path, width: str) -> Rates:
    output = run(
        *(args.propane, "bench", "generate", "--model", model, "--device", "cpu", "--json"),
        *("--prompt-tokens", args.prompt_tokens, "--max-tokens", args.max_tokens, "--runs", 1),
        *("--threads", args.threads, "--quantize", "w8" if width == "int8" else "none"),
    )
    return {row["name"]: row["tokens_per_s"] for row in json.loads(output)["rows"]}


def time_llama_cpp(args: argparse.Namespace, model: Path) -> Rates:
    def rate(prompt: int, new: int, depth: int) -> float:
        output = run(
            *(args.llama_cpp / "bin/llama-bench", "-m", model, "-t", args.threads, "-ngl", 0),
            *("-p", prompt, "-n", new, "-d", depth, "-r", 1, "-o", "json"),
        )
        return float(json.loads(output)[0]["avg_ts"])

    return {
        "prefill": rate(args.prompt_tokens, 0, 0),
        "decode": rate(0, args.max_tokens, args.prompt_tokens),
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
    for phase in PHASES:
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
                }
            )
    return rows


def main() -> None:
    args = parse_arguments()
    rows = measure(args)
    if args.json:
        print(json.dumps({"model": args.model, "threads": args.threads, "rows": rows}))
        return
    print(
        f"{args.model}, {args.threads} threads: tokens/s for a prompt of {args.prompt_tokens} and "
        f"{args.max_tokens} after it, the median of {args.rounds} rounds"
    )
    print(f"{'':14}{'propane':>10}{'llama.cpp':>11}{'ratio':>8}  (least to most)")
    for row in rows:
        print(
            "{phase:8}{width:6}{propane:10.1f}{llama_cpp:11.1f}{ratio:8.2f}  "
            "({least_ratio:.2f} to {most_ratio:.2f})".format(**row)
        )


if __name__ == "__main__":
    main()
