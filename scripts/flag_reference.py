"""Prints docs/flags.md, from the help of the program that it is given."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator

HEAD = """# Flags

`make generated` writes this page from the commands' own tables, as `--help` shows them. Results go
to standard output and progress to standard error, and `--json` prints exactly one object."""
# A flag that so many commands have alike is listed once.
LEAST_SHARED = 4
# CLI11 starts a description in this column, on the next line if the name reaches it.
ENTRY = re.compile(r"^  (\S.*?)(?:  +|\n {30})(\S.*)$", re.MULTILINE)

Flag = tuple[str, str]


def entries(listing: str, *titles: str) -> list[Flag]:
    sections = (part for part in listing.split("\n\n") if part.startswith(titles))
    return [entry for part in sections for entry in ENTRY.findall(part)]


def commands(program: str, words: tuple[str, ...] = ()) -> Iterator[tuple[str, str, list[Flag]]]:
    """Yields the name, summary and flags of each command that gathers no others."""
    listing = subprocess.check_output([program, *words, "--help"], text=True)
    gathered = entries(listing, "Subcommands:")
    for name, _ in gathered:
        yield from commands(program, (*words, name))
    if not gathered:
        flags = entries(listing, "Positionals:", "Options:")
        yield " ".join(words), listing.splitlines()[0], [f for f in flags if "--help" not in f[0]]


def print_table(flags: list[Flag]) -> None:
    print("\n| Flag | Meaning |\n|---|---|")
    for usage, meaning in flags:
        name = usage.removesuffix(" REQUIRED")
        cells = (f"`{name}`", meaning + (". Required" if name != usage else ""))
        print("| {} | {} |".format(*(cell.replace("|", r"\|") for cell in cells)))


def main(program: str) -> None:
    found = list(commands(program))
    counts = Counter(flag for _, _, flags in found for flag in flags)
    shared = [flag for flag, count in counts.items() if count >= LEAST_SHARED]
    print(HEAD)
    for name, summary, flags in found:
        print(f"\n## {name}\n\n{summary}.")
        if own := [flag for flag in flags if flag not in shared]:
            print_table(own)
        if names := [f"`{flag[0].split()[0]}`" for flag in flags if flag in shared]:
            print(f"\n[Shared](#shared-flags): {', '.join(names)}.")
    print("\n## Shared flags")
    print_table(shared)


if __name__ == "__main__":
    main(sys.argv[1])
