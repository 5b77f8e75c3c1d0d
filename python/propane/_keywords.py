"""The commands' flags as keyword arguments. `make generated` writes this file."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias, TypedDict

Path: TypeAlias = str | os.PathLike[str]
Texts: TypeAlias = str | list[str] | tuple[str, ...]
Data: TypeAlias = Path | Iterable[Mapping[str, object]]


class TrainOptions(TypedDict, total=False):
    """Flags of `propane train`, for `train`. None is the default."""

    mask_prompt: bool | None
    chat_template: Path | None
    separator: str | None
    tokenizer: Path | None
    steps: int | None
    epochs: float | None
    batch_size: int | None
    seq_len: int | None
    accum: int | None
    no_shuffle: bool | None
    lr: float | None
    warmup: int | None
    schedule: Literal["cosine", "constant"] | None
    weight_decay: float | None
    clip: float | None
    optimizer: Literal["adamw", "muon"] | None
    betas: tuple[float, float] | None
    residual_scale: float | None
    loss_scale: float | None
    no_scaling: bool | None
    lora_rank: int | None
    lora_alpha: float | None
    lora_targets: Texts | None
    lora_dropout: float | None
    adapter: Path | None
    no_merge: bool | None
    recompute: bool | None
    val_data: Data | None
    val_fraction: float | None
    val_tokens: int | None
    eval_every: int | None
    patience: int | None
    save_every: int | None
    resume: bool | None
    overwrite: bool | None
    trace: Path | None
    sample_every: int | None
    sample_prompt: str | None
    sample_tokens: int | None
    sample_temperature: float | None
    device: Literal["auto", "ane", "emu", "cpu"] | None
    chip: str | None
    numerics: Literal["faithful", "wide"] | None
    precision: Literal["auto", "fp32", "bf16", "int16"] | None
    threads: int | None
    plan: str | None
    no_bake: bool | None
    quantize: Literal["none", "w8", "w8a8"] | None
    calibration: Path | None
    seed: int | None


class EvaluateOptions(TypedDict, total=False):
    """Flags of `propane eval`, for `evaluate`. None is the default."""

    adapter: Path | None
    tokenizer: Path | None
    seed: int | None
    mask_prompt: bool | None
    chat_template: Path | None
    separator: str | None
    split: Literal["train", "valid", "test"] | None
    seq_len: int | None
    batch_size: int | None
    generate: bool | None
    max_tokens: int | None
    no_generation_config: bool | None
    replies: Path | None
    overwrite: bool | None
    device: Literal["auto", "ane", "emu", "cpu"] | None
    chip: str | None
    numerics: Literal["faithful", "wide"] | None
    precision: Literal["auto", "fp32", "bf16", "int16"] | None
    threads: int | None
    plan: str | None
    no_bake: bool | None
    quantize: Literal["none", "w8", "w8a8"] | None
    calibration: Path | None


class GenerateOptions(TypedDict, total=False):
    """Flags of `propane generate`, for `generate`. None is the default."""

    chat: bool | None
    system: str | None
    chat_template: Path | None
    context: int | None
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    no_generation_config: bool | None
    stop: Texts | None
    seed: int | None
    adapter: Path | None
    tokenizer: Path | None
    device: Literal["auto", "ane", "emu", "cpu"] | None
    chip: str | None
    numerics: Literal["faithful", "wide"] | None
    precision: Literal["auto", "fp32", "bf16", "int16"] | None
    threads: int | None
    plan: str | None
    no_bake: bool | None
    quantize: Literal["none", "w8", "w8a8"] | None
    calibration: Path | None
    prefill_device: Literal["auto", "ane", "emu", "cpu", "gpu"] | None
    decode_device: Literal["auto", "ane", "emu", "cpu"] | None


class ModelOptions(TypedDict, total=False):
    """Flags of `propane generate`, for `Model`. None is the default."""

    system: str | None
    chat_template: Path | None
    context: int | None
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    no_generation_config: bool | None
    stop: Texts | None
    seed: int | None
    adapter: Path | None
    tokenizer: Path | None
    device: Literal["auto", "ane", "emu", "cpu"] | None
    chip: str | None
    numerics: Literal["faithful", "wide"] | None
    precision: Literal["auto", "fp32", "bf16", "int16"] | None
    threads: int | None
    plan: str | None
    no_bake: bool | None
    quantize: Literal["none", "w8", "w8a8"] | None
    calibration: Path | None
    prefill_device: Literal["auto", "ane", "emu", "cpu", "gpu"] | None
    decode_device: Literal["auto", "ane", "emu", "cpu"] | None
    batch_size: int | None


class SamplingOptions(TypedDict, total=False):
    """Flags of `propane generate`, for `Model.generate`. None is the default."""

    chat: bool | None
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    stop: Texts | None
    seed: int | None
    threads: int | None


class ScoringOptions(TypedDict, total=False):
    """Flags of `propane eval`, for `Model.evaluate`. None is the default."""

    mask_prompt: bool | None
    separator: str | None
    split: Literal["train", "valid", "test"] | None
    seq_len: int | None
    batch_size: int | None
    generate: bool | None
    max_tokens: int | None
    replies: Path | None
    overwrite: bool | None
    threads: int | None


class ExportOptions(TypedDict, total=False):
    """Flags of `propane export`, for `Model.export`. None is the default."""

    dtype: Literal["f32", "f16", "bf16", "q8_0"] | None
    overwrite: bool | None
    threads: int | None
