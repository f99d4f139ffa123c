"""From a folder of labelled photos to a classifier that shows what it looked at."""

from cache.errors import PipelineError
from pipeline.api import embed, evaluate, fit_head, sweep

__all__ = ["PipelineError", "embed", "evaluate", "fit_head", "sweep"]
