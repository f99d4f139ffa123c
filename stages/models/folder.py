"""A run's folder: who may write to it, and what is in it."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from cache.atomic import is_partial
from cache.errors import PipelineError
from cache.store import Folder

MARKER = ".pipeline-run"
MODEL, WEIGHTS, CURVES = "model.json", "model.safetensors", "curves.csv"
CHECKPOINT, OUT_OF_FOLD, THRESHOLDS = "checkpoint", "out-of-fold.safetensors", "thresholds.json"
LABEL_ERRORS, LABEL_NEXT = "label-errors.csv", "label-next.csv"
# What later stages make from a model, and a new model therefore outdates.
METRICS, PREDICTIONS, CLASSES = "metrics.json", "predictions.parquet", "classes.json"
BY_CLASS, BY_GROUP, PLOTS, EVALUATIONS = "classes.csv", "groups.csv", "plots", "evaluations"
AUDIT, REPORT, EXEMPLARS = "audit.json", "report", "exemplars"
EDITS = "audit"  # Pictures of the audit's edits.
RESULTS = (METRICS, PREDICTIONS, CLASSES, BY_CLASS, BY_GROUP, PLOTS)
DERIVED = (*RESULTS, EVALUATIONS, AUDIT, EDITS, REPORT, EXEMPLARS)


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


def claim_trained(run: Path) -> AbstractContextManager[None]:
    """Lock a run that has a model. Load it afterwards, so that it cannot be replaced meanwhile."""
    require_model(run)
    return claim(run)


def require_model(run: Path) -> None:
    if not (run / WEIGHTS).is_file():
        raise PipelineError(f"{run} holds no model. `pipeline fit-head` makes one.")


def clear_derived(run: Path) -> list[str]:
    """Return the names of what was there."""
    found = [name for name in DERIVED if os.path.lexists(run / name)]
    for path in (run / name for name in found):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    return found


def _is_run(run: Path) -> bool:
    """A run that DVC has checked out has its model, but no marker."""
    with suppress(OSError, TypeError, ValueError):
        return (run / MARKER).exists() or "features_digest" in json.loads(
            (run / MODEL).read_bytes()
        )
    return False
