"""The commands' flags as keyword arguments. Their defaults and limits are the library's."""

import difflib
import numbers
import os
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, TypedDict, get_args, get_origin

import numpy as np

Path: TypeAlias = str | os.PathLike[str]
Texts: TypeAlias = str | list[str] | tuple[str, ...]
Device: TypeAlias = Literal["auto", "ane", "emu", "cpu"]


class _CommonOptions(TypedDict, total=False):
    tokenizer: Path | None
    seed: int | None
    device: Device | None
    chip: str | None
    plan: str | None
    numerics: Literal["faithful", "wide"] | None
    precision: Literal["auto", "fp32", "bf16", "int16"] | None
    no_bake: bool | None
    quantize: Literal["none", "w8", "w8a8"] | None
    calibration: Path | None
    threads: int | None


class EvaluateOptions(_CommonOptions, total=False):
    """The flags of `propane eval`. None stands for the default."""

    mask_prompt: bool | None
    chat_template: Path | None
    separator: str | None
    seq_len: int | None
    batch_size: int | None


class TrainOptions(EvaluateOptions, total=False):
    """The flags of `propane train`. None stands for the default."""

    steps: int | None
    epochs: float | None
    accum: int | None
    no_shuffle: bool | None
    lr: float | None
    warmup: int | None
    schedule: Literal["cosine", "constant"] | None
    weight_decay: float | None
    clip: float | None
    residual_scale: float | None
    loss_scale: float | None
    no_scaling: bool | None
    lora_rank: int | None
    lora_alpha: float | None
    lora_targets: Texts | None
    recompute: bool | None
    val_fraction: float | None
    val_tokens: int | None
    eval_every: int | None
    save_every: int | None
    resume: bool | None
    overwrite: bool | None
    trace: Path | None
    sample_every: int | None
    sample_prompt: str | None
    sample_tokens: int | None
    sample_temperature: float | None


class GenerateOptions(_CommonOptions, total=False):
    """The flags of `propane generate`. None stands for the default."""

    context: int | None
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    no_generation_config: bool | None
    stop: Texts | None
    adapter: Path | None
    prefill_device: Device | None
    decode_device: Device | None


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
