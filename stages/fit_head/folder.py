"""A run's folder: who may write to it, and what is in it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cache.errors import PipelineError
from cache.format import is_scratch
from cache.storage import Folder

MARKER = ".pipeline-run"
MODEL, WEIGHTS, CURVES = "model.json", "model.safetensors", "curves.csv"
CHECKPOINT = "checkpoint.safetensors"
# What later stages make from a model, and a new model therefore outdates.
METRICS, PREDICTIONS, CLASSES = "metrics.json", "predictions.parquet", "classes.json"
PLOTS, EVALUATIONS = "plots", "evaluations"
AUDIT, REPORT, EXEMPLARS = "audit.json", "report", "exemplars"
DERIVED = (METRICS, PREDICTIONS, CLASSES, PLOTS, EVALUATIONS, AUDIT, REPORT, EXEMPLARS)


@contextmanager
def claim(run: Path) -> Iterator[None]:
    """Lock a folder that is new, empty or already a run."""
    is_run = (run / MARKER).exists() or ((run / MODEL).exists() and (run / WEIGHTS).exists())
    if not is_run and not all(is_scratch(p.name) or p.is_dir() for p in run.rglob("*")):
        raise PipelineError(
            f"{run} holds other files and is not a run, so it is left alone. Give --out a new or "
            "empty folder."
        )
    with Folder(run).lock():
        (run / MARKER).touch()
        yield


def clear_derived(run: Path) -> None:
    for path in (run / name for name in DERIVED):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
