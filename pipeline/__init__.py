"""From a folder of labelled photos to a classifier that shows what it looked at."""

from typing import TYPE_CHECKING

from cache.errors import PipelineError
from pipeline.api import embed, evaluate, fit_head, sweep
from pipeline.usage import audit, explain, export

if TYPE_CHECKING:
    from stages.serve.classifier import Classifier

__all__ = [
    "Classifier",
    "PipelineError",
    "audit",
    "embed",
    "evaluate",
    "explain",
    "export",
    "fit_head",
    "sweep",
]


def __getattr__(name: str) -> type:
    """Import `Classifier`, and PyTorch with it, only when it is asked for."""
    if name != "Classifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stages.serve.classifier import Classifier

    return Classifier
