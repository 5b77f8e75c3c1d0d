"""Times training on every core beside one busy process, against training on one thread there."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from runs import PROPANE, Result, random_tokens, train

ROWS, SEQ = 12, 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--propane", default=PROPANE)
    args = parser.parse_args()

    results = {os.cpu_count(): Result(), 1: Result()}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy,
    ):
        try:
            data = random_tokens(Path(folder), args.steps * ROWS * SEQ + 1)
            flags = {"--model": args.model, "--data": data, "--steps": args.steps}
            flags |= {"--batch-size": ROWS, "--seq-len": SEQ}
            for threads, result in list(results.items()) * args.rounds:
                train(args.propane, Path(folder, "run"), flags | {"--threads": threads}, 1, result)
        finally:
            busy.kill()
    # A median would hide the stalls that this is meant to find.
    every, one = (statistics.mean(result.step_ms) for result in results.values())
    print(f"{every:.1f} ms on every core and {one:.1f} ms on one: {every / one:.2f} times the time")


if __name__ == "__main__":
    main()
