"""From a folder of labelled photos to a classifier that shows what it looked at."""

from typing import TYPE_CHECKING

from cache.errors import PipelineError
from pipeline.api import embed, evaluate, fit_head, sweep
from pipeline.decisions import cross_validate, review, threshold
from pipeline.usage import audit, explain, export, open_tokens

if TYPE_CHECKING:
    from stages.serve.classifier import Classifier, Explanation, Failure, Prediction

__all__ = [
    "Classifier",
    "Explanation",
    "Failure",
    "PipelineError",
    "Prediction",
    "audit",
    "cross_validate",
    "embed",
    "evaluate",
    "explain",
    "export",
    "fit_head",
    "open_tokens",
    "review",
    "sweep",
    "threshold",
]


def __getattr__(name: str) -> type:
    """Import the classifier and its results, and PyTorch with them, only on demand."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stages.serve import classifier

    return getattr(classifier, name)
