"""Turns keyword arguments into the commands' flags. Their defaults and limits are the library's."""

import difflib
import numbers
import os
from collections.abc import Mapping
from typing import Any, get_args, get_origin

import numpy as np

from ._keywords import Path


def _kinds(hint: object) -> set[object]:
    """The alternatives of a type, without their parameters."""
    return {get_origin(kind) or kind for kind in get_args(hint) or [hint]}


def _spell(name: str, value: Any, hint: object) -> list[str]:
    """`value` as it would be typed after its flag, once for each time that the flag is given."""
    kinds = _kinds(hint)
    is_switch = isinstance(value, bool | np.bool_)
    if bool in kinds:
        wanted = "True or False"
        if is_switch:
            return ["true" if value else "false"]
    elif int in kinds:
        wanted = "an int"
        if isinstance(value, numbers.Integral) and not is_switch:
            return [str(int(value))]
    elif float in kinds:
        wanted = "a number"
        if isinstance(value, numbers.Real) and not is_switch:
            return [repr(float(value))]
    elif os.PathLike in kinds:
        wanted = "a str or a path"
        if isinstance(value, str | os.PathLike):
            if "\0" in (path := os.fsdecode(value)):
                raise ValueError(f"{name}: a path cannot hold a null character")
            return [path]
    elif list in kinds:
        wanted = "a str or a list of str"
        items = [value] if isinstance(value, str) else value
        if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
            return list(items) if name == "stop" else [",".join(items)]
    elif tuple in kinds:
        wanted = "a tuple of numbers"
        if isinstance(value, list | tuple):
            return [",".join(_spell(name, item, float)[0] for item in value)]
    else:
        wanted = "a str"
        if isinstance(value, str):
            return [value]
    raise TypeError(f"{name}: must be {wanted}, not {value!r}")


def flag(name: str, value: object, hint: object = Path) -> list[tuple[str, bytes]]:
    """One argument, of the type `hint`, as the library takes it."""
    encode = os.fsencode if os.PathLike in _kinds(hint) else str.encode
    return [(name, encode(text)) for text in _spell(name, value, hint)]


def flags(function: str, known: type, options: Mapping[str, object]) -> list[tuple[str, bytes]]:
    """The keyword arguments of `function`, which the TypedDict `known` describes."""
    hints = known.__annotations__
    given = []
    for name, value in options.items():
        if name not in hints:
            close = difflib.get_close_matches(name, hints, 1, 0.75)
            advice = f"did you mean {close[0]!r}?" if close else f"see propane.{known.__name__}"
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}; {advice}")
        if value is not None:
            given += flag(name, value, hints[name])
    return given
