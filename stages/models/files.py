"""A model's two files: a JSON record, and the weights that it is for. See docs/formats.md."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from cache.atomic import write_atomically
from cache.errors import PipelineError
from cache.format import checksum
from stages.models import migrations
from stages.models.folder import MODEL, WEIGHTS, require_model

FORMAT_VERSION = 3
PENDING = "model.pending.json"  # Stands in for model.json while new weights replace the old.

Record = dict[str, Any]


def write(run: Path, record: Record, state: Mapping[str, Tensor]) -> str:
    """Return the weights' checksum.

    Whenever this is cut short, the folder holds the old model or the new one, whole.
    """
    weights = safetensors.torch.save({name: each.contiguous() for name, each in state.items()})
    record = {
        "format_version": FORMAT_VERSION,
        **record,
        "features_from_run": _from_run(record["features"], run),
        "checksum": checksum(weights),
    }
    with suppress(PipelineError):  # Finish a save that was cut short, before reusing its name.
        _matching(run)[0].replace(run / MODEL)
    write_atomically(run / PENDING, json.dumps(record, indent=1).encode() + b"\n")
    write_atomically(run / WEIGHTS, weights)
    (run / PENDING).replace(run / MODEL)
    return record["checksum"]


def read(run: Path) -> tuple[Record, dict[str, Tensor]]:
    """What `write` was given, in today's format, with the weights' `checksum` in the record."""
    _, record, weights = _matching(run)
    state = safetensors.torch.load(weights)
    for migrate in migrations.STEPS[record.pop("format_version") - 1 :]:
        record, state = migrate(record, state)
    nearby = record.pop("features_from_run")
    if nearby and (run / nearby).is_dir():  # The run and its cache may have moved together.
        record["features"] = str((run / nearby).resolve())
    return record, state


def _from_run(features: str, run: Path) -> str | None:
    with suppress(ValueError):  # On another drive.
        return None if "://" in features else os.path.relpath(features, run.resolve())
    return None


def _matching(run: Path) -> tuple[Path, Record, bytes]:
    """Return the weights, and the JSON file that was written for them."""
    require_model(run)
    weights = (run / WEIGHTS).read_bytes()
    for path in (run / PENDING, run / MODEL):
        with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
            record = json.loads(path.read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise PipelineError(
                    f"{run} is a model of format version {record['format_version']}, and this "
                    f"release reads up to version {FORMAT_VERSION}. Upgrade pipeline."
                )
            if record["checksum"] == checksum(weights):
                return path, record, weights
    raise PipelineError(
        f"{run / WEIGHTS} and {MODEL} do not match: one is damaged, missing or from another run. "
        "Copy the run again, or run `pipeline fit-head`."
    )
