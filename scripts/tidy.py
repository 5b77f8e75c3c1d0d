"""Runs clang-tidy on the given C++ files, several to a translation unit.

Nearly all of clang-tidy's time goes on the headers that every file includes, so a batch costs
little more than one file. Files whose local names clash are put in different batches.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind

BATCH_FILES = 30
# One SIMD target is enough: they all share one source.
EXTRA_FLAGS = ["-Wno-unknown-warning-option", "-DHWY_COMPILE_ONLY_STATIC", "-w"]


def flags_by_file(build: Path) -> dict[Path, tuple[str, ...]]:
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags[Path(entry["file"]).resolve()] = tuple(words[1 : words.index("-o")])
    return flags


def binding_flags() -> tuple[str, ...]:
    """For python/, which pip builds and so no compile_commands.json knows."""
    headers = [nanobind.include_dir(), sysconfig.get_path("include")]
    return ("-std=c++20", "-Iinclude", *(f"-isystem{folder}" for folder in headers))


def run_on(
    tool: list[str], files: list[Path], flags: tuple[str, ...], separator: list[str]
) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.writelines(f'#include "{file}"  // NOLINT\n' for file in files)
        unit.flush()
        command = [*tool, unit.name, *separator, *flags, *EXTRA_FLAGS]
        return subprocess.run(command, capture_output=True, text=True)


def lint_batch(files: list[Path], flags: tuple[str, ...], suffix: str) -> bool:
    later: list[Path] = []
    while len(files) > 1:
        parsed = run_on([f"clang++{suffix}", "-fsyntax-only", "-ferror-limit=0"], files, flags, [])
        if parsed.returncode == 0:
            break
        blamed = set(re.findall(r"^(\S+\.cpp):\d+:\d+: error", parsed.stderr, re.MULTILINE))
        clashing = [file for file in files[1:] if str(file) in blamed] or files[len(files) // 2 :]
        files = [file for file in files if file not in clashing]
        later += clashing
    tidy = [f"clang-tidy{suffix}", "--quiet", "--config-file=.clang-tidy"]
    result = run_on(tidy, files, flags, ["--"])
    print(result.stdout, result.stderr if result.returncode else "", sep="", end="", flush=True)
    rest_is_clean = not later or lint_batch(later, flags, suffix)
    return result.returncode == 0 and rest_is_clean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--suffix", default="", help="of the LLVM tools' names")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    known = flags_by_file(args.build)
    groups = defaultdict(list)
    for file in map(Path.resolve, args.files):
        if file.is_relative_to(Path("python").resolve()):
            groups[binding_flags()].append(file)
            continue
        if file.parent.name in ("mpi", "ggml", "gpu") and file not in known:
            continue  # This build lacks that module's library.
        # A file that this build leaves out borrows the flags of its nearest neighbour.
        near = next(f for up in (file, *file.parents) for f in known if f.is_relative_to(up))
        groups[known[near]].append(file)
    batches = [
        (files[first : first + BATCH_FILES], flags, args.suffix)
        for flags, files in groups.items()
        for first in range(0, len(files), BATCH_FILES)
    ]
    with ThreadPoolExecutor(args.jobs) as pool:
        clean = list(pool.map(lambda batch: lint_batch(*batch), batches))
    sys.exit(0 if all(clean) else 1)


if __name__ == "__main__":
    main()
