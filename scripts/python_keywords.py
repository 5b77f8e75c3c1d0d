"""Prints python/propane/_keywords.py, from the flags of the program that it is given."""

import re
import subprocess
import sys

HEAD = '''"""The commands' flags as keyword arguments. `make keywords` writes this file."""

import os
from typing import Literal, TypeAlias, TypedDict

Path: TypeAlias = str | os.PathLike[str]
Texts: TypeAlias = str | list[str] | tuple[str, ...]'''

CLASSES = {"train": "TrainOptions", "eval": "EvaluateOptions", "generate": "GenerateOptions"}
# These are positional in Python, or only concern a terminal.
LEFT_OUT = {"model", "data", "out", "prompt", "prompts", "json", "plain"}
# The keys are the names that the help gives to values. A switch has none.
TYPES = {"": "bool", "N": "int", "X": "float", "NAMES": "Texts", "TEXT...": "Texts"}
TYPES |= dict.fromkeys(("PATH", "FILE", "DIR"), "Path")


def annotation(name: str, value_name: str) -> str:
    words = ", ".join(f'"{word}"' for word in value_name.split("|"))
    line = f"    {name}: Literal[{words}] | None"
    if "|" in value_name and len(line) <= 100:
        return line
    return f"    {name}: {TYPES.get(value_name, 'str')} | None"


def main(program: str) -> None:
    print(HEAD)
    for command, name in CLASSES.items():
        print(f"\n\nclass {name}(TypedDict, total=False):")
        print(f'    """The flags of `propane {command}`. None stands for the default."""\n')
        listing = subprocess.check_output([program, command, "--help"], text=True)
        for flag, value_name in re.findall(r"^  --([\w-]+)\S* ?(\S*)", listing, re.MULTILINE):
            if flag not in LEFT_OUT and (command, flag) != ("generate", "batch-size"):
                print(annotation(flag.replace("-", "_"), value_name))


if __name__ == "__main__":
    main(sys.argv[1])
