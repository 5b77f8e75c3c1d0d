"""Training, evaluation, generation and export."""

import os
import pathlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Unpack, overload

from . import _core
from ._errors import Stop, notify
from ._keywords import (
    Data,
    EvaluateOptions,
    ExportOptions,
    GenerateOptions,
    ModelOptions,
    Path,
    SamplingOptions,
    ScoringOptions,
    TrainOptions,
)
from ._options import flag, flags
from ._rows import DataFiles
from ._shutdown import native_call, user_callback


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
    # These describe the way there, and so do not count in a comparison.
    initial_val_loss: float | None = field(default=None, compare=False)  # From before step 1.
    best_step: int | None = field(default=None, compare=False)  # The one in the run's best/.
    best_val_loss: float | None = field(default=None, compare=False)


@dataclass(frozen=True)
class EvaluateResult:
    loss: float  # The mean over the tokens, in nats.
    tokens: int
    device: str
    token_accuracy: float
    exact_match: float | None  # Under generate.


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
def _goes_on(callback: Callable[..., object] | None, *values: object) -> bool:
    try:
        if callback is not None:
            callback(*values)
    except Stop:
        return False
    return True


def _reporter(on_progress: Callable[[int, int], object] | None) -> Callable[[int, int], object]:
    _check_callable("on_progress", on_progress)
    return user_callback()(on_progress or (lambda done, total: None))


def _evaluate(
    model: _core.Model | None,
    given: list[tuple[str, bytes]],
    data: Data,
    on_progress: Callable[[int, int], object] | None,
) -> EvaluateResult:
    report = _reporter(on_progress)
    with DataFiles(data=data) as files, native_call():
        return EvaluateResult(*_core.evaluate(model, given + files.flags, report, files.notify))


def train(
    model: Path,
    data: Data,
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
    keywords: dict[str, object] = dict(options)
    rows: dict[str, object] = {"data": data}
    if (val_data := keywords.pop("val_data", None)) is not None:
        rows["val_data"] = val_data
    given = flag("model", model) + flag("out", out) + flags("train", TrainOptions, keywords)

    def report(fields: dict[str, Any]) -> bool:
        return _goes_on(on_step, Step(**fields))

    with DataFiles(**rows) as files, native_call():
        return TrainResult(*_core.train(given + files.flags, report, files.notify))


def evaluate(
    model: Path,
    data: Data,
    *,
    on_progress: Callable[[int, int], object] | None = None,
    **options: Unpack[EvaluateOptions],
) -> EvaluateResult:
    """Scores `model`, as `propane eval` does. `on_progress` gets the work done, and in all."""
    given = flag("model", model) + flags("evaluate", EvaluateOptions, options)
    return _evaluate(None, given, data, on_progress)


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
    return GenerateResult(*_core.generate(given, lambda text: _goes_on(on_text, text), notify))


def _text(name: str, text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{name}: must be a str, not {text!r}")
    text.encode()  # A lone surrogate is refused here, with its place.
    return text


def _message(name: str, message: object) -> tuple[str, str]:
    # A data set fills in None for the fields that other messages have.
    items = message.items() if isinstance(message, Mapping) else ()
    fields = {key: value for key, value in items if value is not None}
    if fields.keys() != {"role", "content"}:
        raise TypeError(f"{name}: must be a dict of a role and a content, not {message!r}")
    return _text(name, fields["role"]), _text(name, fields["content"])


class Model:
    """A model that is loaded once. Threads may share one, and their calls take turns."""

    @native_call()
    def __init__(self, model: Path, **options: Unpack[ModelOptions]) -> None:
        """Loads `model`. The options for sampling become the defaults of the calls."""
        given = flag("model", model) + flags("Model", ModelOptions, options)
        self._model = _core.load(given, notify)

    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        prompt: str = "",
        *,
        on_text: Callable[[str], object] | None = None,
        **options: Unpack[SamplingOptions],
    ) -> GenerateResult: ...
    @overload
    def generate(
        self,
        prompt: Iterable[str],
        *,
        on_text: Callable[[int, str], object] | None = None,
        **options: Unpack[SamplingOptions],
    ) -> list[GenerateResult]: ...
    def generate(
        self,
        prompt: str | Iterable[str] = "",
        *,
        on_text: Callable[..., object] | None = None,
        **options: Unpack[SamplingOptions],
    ) -> GenerateResult | list[GenerateResult]:
        """Continues one prompt, or many in batches. With `chat=True`, each is a user's message.

        `on_text` gets the text as it is made; with many prompts, the prompt's index before it.
        """
        _check_callable("on_text", on_text)
        given = flags("generate", SamplingOptions, options)
        is_one = isinstance(prompt, str | bytes | Mapping) or not isinstance(prompt, Iterable)
        prompts = [_text("prompt", each) for each in ([prompt] if is_one else prompt)]

        def report(index: int, text: str) -> bool:
            return _goes_on(on_text, text) if is_one else _goes_on(on_text, index, text)

        with native_call():
            made = self._model.generate(prompts, given, report, notify)
        results = [GenerateResult(*fields) for fields in made]
        return results[0] if is_one else results

    def chat(
        self,
        messages: str | Iterable[Mapping[str, str]],
        *,
        on_text: Callable[[str], object] | None = None,
        **options: Unpack[SamplingOptions],
    ) -> GenerateResult:
        """Replies to the last of `messages`, or to one text of the user's. It keeps no history."""
        _check_callable("on_text", on_text)
        given = flags("chat", SamplingOptions, options)
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        said = [_message(f"messages[{i}]", each) for i, each in enumerate(messages)]
        with native_call():
            made = self._model.chat(said, given, lambda text: _goes_on(on_text, text), notify)
        return GenerateResult(*made)

    def evaluate(
        self,
        data: Data,
        *,
        on_progress: Callable[[int, int], object] | None = None,
        **options: Unpack[ScoringOptions],
    ) -> EvaluateResult:
        """Scores the model, as `propane.evaluate` does."""
        return _evaluate(self._model, flags("evaluate", ScoringOptions, options), data, on_progress)

    @native_call()
    def export(
        self,
        out: Path,
        format: Literal["hf", "gguf", "llama2c"],
        *,
        on_progress: Callable[[int, int], object] | None = None,
        **options: Unpack[ExportOptions],
    ) -> list[pathlib.Path]:
        """Writes the model with its adapter merged, as `propane export` does. Returns the files."""
        given = flag("out", out) + flag("format", format, str)
        given += flags("export", ExportOptions, options)
        files = self._model.export(given, _reporter(on_progress), notify)
        return [pathlib.Path(os.fsdecode(file)) for file in files]
