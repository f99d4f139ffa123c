"""A run's folder: who may write to it, and what is in it."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cache.errors import PipelineError
from cache.storage import Folder, is_partial

MARKER = ".pipeline-run"
MODEL, WEIGHTS, CURVES = "model.json", "model.safetensors", "curves.csv"
CHECKPOINT = "checkpoint"
# What later stages make from a model, and a new model therefore outdates.
METRICS, PREDICTIONS, CLASSES = "metrics.json", "predictions.parquet", "classes.json"
PLOTS, EVALUATIONS = "plots", "evaluations"
AUDIT, REPORT, EXEMPLARS = "audit.json", "report", "exemplars"
DERIVED = (METRICS, PREDICTIONS, CLASSES, PLOTS, EVALUATIONS, AUDIT, REPORT, EXEMPLARS)


@contextmanager
def claim(run: Path) -> Iterator[None]:
    """Lock a folder that is new, empty or already a run."""
    folder = Folder(run)
    if not (_is_run(run) or folder.is_vacant()):
        raise PipelineError(
            f"{run} is neither empty nor a run, so it is left alone. Give --out a new or empty "
            "folder."
        )
    with folder.lock():
        folder.write(MARKER)
        folder.remove([path.name for path in run.iterdir() if is_partial(path.name)])
        yield


def clear_derived(run: Path) -> None:
    for path in (run / name for name in DERIVED):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _is_run(run: Path) -> bool:
    """A run that DVC has checked out has its model, but no marker."""
    with suppress(OSError, TypeError, ValueError):
        return (run / MARKER).exists() or "features_digest" in json.loads(
            (run / MODEL).read_bytes()
        )
    return False
