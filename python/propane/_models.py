"""Training, evaluation and generation."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar, Unpack

from . import _core
from ._errors import Stop
from ._keywords import EvaluateOptions, GenerateOptions, Path, TrainOptions
from ._options import flag, flags
from ._shutdown import native_call, user_callback

_T = TypeVar("_T")
_notify = logging.getLogger("propane").warning


@dataclass(frozen=True)
class Step:
    """An optimizer step that has been taken."""

    step: int  # From 1.
    steps: int  # Of the whole run.
    loss: float
    learning_rate: float
    grad_norm: float  # Before clipping.
    step_ms: float
    tokens_per_s: float  # On "emu", the emulator's.
    val_loss: float | None  # If this step was validated.
    loss_scale: float | None  # On an engine.
    sample: str | None  # Under sample_every, without the prompt.

    def scalars(self) -> dict[str, float]:
        """What was measured, by name: for `wandb.log` or TensorBoard's `add_scalar`."""
        return {name: value for name, value in vars(self).items() if isinstance(value, float)}


@dataclass(frozen=True)
class TrainResult:
    steps: int  # Done, those before resuming included.
    loss: float | None
    val_loss: float | None
    device: str
    stopped: bool  # By Stop, before the run's end.


@dataclass(frozen=True)
class EvaluateResult:
    loss: float  # The mean over the tokens, in nats.
    tokens: int
    device: str


@dataclass(frozen=True)
class GenerateResult:
    text: str  # Without the prompt, or what ended it.
    ids: list[int]
    prompt_ids: list[int]
    finish: Literal["length", "end", "stop", "interrupted"]
    device: str


def _check_callable(name: str, callback: object) -> None:
    if callback is not None and not callable(callback):
        raise TypeError(f"{name}: must be a function, not {callback!r}")


@user_callback()
def _goes_on(callback: Callable[[_T], object] | None, value: _T) -> bool:
    try:
        if callback is not None:
            callback(value)
    except Stop:
        return False
    return True


@native_call()
def train(
    model: Path,
    data: Path,
    out: Path,
    *,
    on_step: Callable[[Step], object] | None = None,
    **options: Unpack[TrainOptions],
) -> TrainResult:
    """Trains or fine-tunes `model` on `data`, into the folder `out`, as `propane train` does.

    After Ctrl-C or an exception in `on_step`, the run is saved for `resume=True` and the exception
    propagates. `Stop` does the same, except that the call returns.
    """
    _check_callable("on_step", on_step)
    given = flag("model", model) + flag("data", data) + flag("out", out)
    given += flags("train", TrainOptions, options)
    result = _core.train(given, lambda fields: _goes_on(on_step, Step(**fields)), _notify)
    return TrainResult(*result)


@native_call()
def evaluate(
    model: Path,
    data: Path,
    *,
    on_progress: Callable[[int, int], object] | None = None,
    **options: Unpack[EvaluateOptions],
) -> EvaluateResult:
    """Measures the loss, as `propane eval` does. `on_progress` gets windows done, and in all."""
    _check_callable("on_progress", on_progress)
    given = flag("model", model) + flag("data", data) + flags("evaluate", EvaluateOptions, options)

    @user_callback()
    def report(done: int, total: int) -> None:
        if on_progress is not None:
            on_progress(done, total)

    return EvaluateResult(*_core.evaluate(given, report, _notify))


@native_call()
def generate(
    model: Path,
    prompt: str = "",
    *,
    on_text: Callable[[str], object] | None = None,
    **options: Unpack[GenerateOptions],
) -> GenerateResult:
    """Continues `prompt`, as `propane generate` does. `on_text` gets the text as it is made."""
    _check_callable("on_text", on_text)
    given = flag("model", model) + flag("prompt", prompt, str)
    given += flags("generate", GenerateOptions, options)
    return GenerateResult(*_core.generate(given, lambda text: _goes_on(on_text, text), _notify))
