"""Times tokenizing one corpus, in propane and in the tokenizers library, in alternating rounds.

propane's time is that of the whole `tokenize` command, with loading and printing. The library gets
its best case: it is loaded and the text is read before the clock starts, and it encodes pieces as a
batch, on all cores and without offsets. Loading is also timed on its own.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import hf_hub_download
from runs import PROPANE
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[1]
PIECE_CHARACTERS = 4096


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tokenizer", default="openai-community/gpt2", help="a tokenizer.json or a hub name"
    )
    parser.add_argument("--text", type=Path, help="default: this project's docs and code, repeated")
    parser.add_argument("--megabytes", type=float, default=20, help="of the default text")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--propane", type=Path, default=PROPANE)
    return parser.parse_args()


def default_text(megabytes: float) -> str:
    files = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("src/**/*.cpp")])
    once = "".join(file.read_text() for file in files)
    size = int(megabytes * 1e6)
    return (once * (size // len(once) + 1))[:size]


def seconds_of(action: Callable[[], object]) -> tuple[float, float]:
    """Wall time and CPU time, that of child processes included."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    action()
    return time.perf_counter() - wall, sum(os.times()[:4]) - cpu


def main() -> None:
    args = parse_arguments()
    path = args.tokenizer
    if not Path(path).is_file():
        path = hf_hub_download(path, "tokenizer.json")
    text = args.text.read_text() if args.text else default_text(args.megabytes)
    pieces = [text[i : i + PIECE_CHARACTERS] for i in range(0, len(text), PIECE_CHARACTERS)]
    library = Tokenizer.from_file(path)

    with tempfile.TemporaryDirectory() as folder:
        corpus, sample, empty = (Path(folder, name) for name in ("corpus", "sample", "empty"))
        for file, contents in ((corpus, text), (sample, text[:200_000]), (empty, "")):
            file.write_bytes(contents.encode())

        def propane(file: Path) -> bytes:
            command = [args.propane, "tokenize", "--tokenizer", path, file, "--json"]
            return subprocess.check_output(command)

        want = library.encode(text[:200_000], add_special_tokens=False).ids
        if json.loads(propane(sample))["ids"] != want:
            raise SystemExit("the ids differ")
        actions: dict[tuple[str, str], Callable[[], object]] = {
            ("encode", "propane"): lambda: propane(corpus),
            ("encode", "library"): lambda: library.encode_batch_fast(pieces),
            ("load", "propane"): lambda: propane(empty),
            ("load", "library"): lambda: Tokenizer.from_file(path),
        }
        rounds = [
            {key: seconds_of(run) for key, run in actions.items()} for _ in range(args.rounds)
        ]

    print(f"{len(text.encode()) / 1e6:.1f} MB, best of {args.rounds} rounds")
    print(f"{'':12}{'propane s':>11}{'library s':>11}{'speed-up':>10}")
    for job in ("encode", "load"):
        for index, clock in enumerate(("wall", "CPU")):
            ours = min(times[job, "propane"][index] for times in rounds)
            theirs = min(times[job, "library"][index] for times in rounds)
            print(f"{job:7}{clock:5}{ours:11.2f}{theirs:11.2f}{theirs / max(ours, 0.01):9.1f}x")


if __name__ == "__main__":
    main()
