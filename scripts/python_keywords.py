"""Prints python/propane/_keywords.py, from the flags of the program that it is given."""

import re
import subprocess
import sys

HEAD = '''"""The commands' flags as keyword arguments. `make generated` writes this file."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias, TypedDict

Path: TypeAlias = str | os.PathLike[str]
Texts: TypeAlias = str | list[str] | tuple[str, ...]
Data: TypeAlias = Path | Iterable[Mapping[str, object]]'''

# These are positional in Python, or only concern a terminal.
LEFT_OUT = {"model", "data", "out", "format", "prompt", "prompts", "json", "plain", "config"}
# A Model's call may give these anew. Its other flags are settled when it is loaded.
OF_ONE_CALL = {"max-tokens", "temperature", "top-k", "top-p", "min-p", "repetition-penalty"}
OF_ONE_CALL |= {"stop", "seed", "threads", "chat"}
# The keys are the names that the help gives to values. A switch has none.
TYPES = {"": "bool", "N": "int", "X": "float", "NAMES": "Texts", "TEXT...": "Texts"}
TYPES["B1,B2"] = "tuple[float, float]"
TYPES |= dict.fromkeys(("PATH", "FILE", "DIR"), "Path")


def annotation(name: str, value_name: str) -> str:
    if name == "val_data":
        return "    val_data: Data | None"
    words = ", ".join(f'"{word}"' for word in value_name.split("|"))
    line = f"    {name}: Literal[{words}] | None"
    if "|" in value_name and len(line) <= 100:
        return line
    return f"    {name}: {TYPES.get(value_name, 'str')} | None"


def read_flags(program: str, command: str) -> dict[str, str]:
    listing = subprocess.check_output([program, command, "--help"], text=True)
    found = re.findall(r"^  --([\w-]+)\S* ?(\S*)", listing, re.MULTILINE)
    return {flag: value_name for flag, value_name in found if flag not in LEFT_OUT}


def main(program: str) -> None:
    flags = {name: read_flags(program, name) for name in ("train", "eval", "generate", "export")}
    settled = flags["generate"].keys() - OF_ONE_CALL
    print(HEAD)
    for name, function, command, left_out in [
        ("TrainOptions", "train", "train", set()),
        ("EvaluateOptions", "evaluate", "eval", set()),
        ("GenerateOptions", "generate", "generate", {"batch-size"}),
        ("ModelOptions", "Model", "generate", {"chat"}),
        ("SamplingOptions", "Model.generate", "generate", settled),
        ("ScoringOptions", "Model.evaluate", "eval", settled - {"batch-size"} | {"seed"}),
        ("ExportOptions", "Model.export", "export", settled | {"seed"}),
    ]:
        print(f"\n\nclass {name}(TypedDict, total=False):")
        print(f'    """Flags of `propane {command}`, for `{function}`. None is the default."""\n')
        for flag, value_name in flags[command].items():
            if flag not in left_out:
                print(annotation(flag.replace("-", "_"), value_name))


if __name__ == "__main__":
    main(sys.argv[1])
