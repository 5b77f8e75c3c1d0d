"""Train and run language models on the Apple Neural Engine, its emulator or a CPU."""

try:
    from ._core import version as _version
except ModuleNotFoundError as error:
    raise ImportError(
        "this is propane's source, which is not built; run `pip install .`"
    ) from error
except ImportError as error:
    raise ImportError(
        f"propane cannot load a system library that it was built with ({error}); install that "
        "library, or build propane on this machine"
    ) from error

from . import mil
from ._errors import DeviceError, Error, Stop
from ._keywords import (
    EvaluateOptions,
    ExportOptions,
    GenerateOptions,
    ModelOptions,
    SamplingOptions,
    ScoringOptions,
    TrainOptions,
)
from ._models import (
    EvaluateResult,
    GenerateResult,
    Model,
    Step,
    TrainResult,
    evaluate,
    generate,
    train,
)

__version__: str = _version()

__all__ = [
    "DeviceError",
    "Error",
    "EvaluateOptions",
    "EvaluateResult",
    "ExportOptions",
    "GenerateOptions",
    "GenerateResult",
    "Model",
    "ModelOptions",
    "SamplingOptions",
    "ScoringOptions",
    "Step",
    "Stop",
    "TrainOptions",
    "TrainResult",
    "evaluate",
    "generate",
    "mil",
    "train",
]
