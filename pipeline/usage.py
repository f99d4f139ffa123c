"""What is done with a trained run, as functions. Each imports its stage when called."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from pipeline import workspace
from pipeline.api import Place

AUDITED_PHOTOS = 200


def explain(run: Place = None, *, features: Place = None, photos: Place = None) -> Path:
    """Find a run's exemplars and write its report. Return the report's page.

    `features` and `photos` say where the run's cache and its photos are, if they have moved.
    """
    folder, cache = workspace.find_run(run), _cache(features)
    from stages.explain.run import explain as run_explain

    return run_explain(folder, cache, Path(photos) if photos else None)


def audit(
    run: Place = None,
    *,
    features: Place = None,
    photos: Place = None,
    sample: int = AUDITED_PHOTOS,
) -> dict[str, Any]:
    """Test what a run relies on by editing `sample` photos. Return what audit.json holds."""
    folder, cache = workspace.find_run(run), _cache(features)
    from stages.explain.run import audit as run_audit

    return asdict(run_audit(folder, cache, Path(photos) if photos else None, sample))


def export(run: Place = None, *, out: str | Path) -> Path:
    """Write a run's backbone and head as one ONNX file, and return its path."""
    folder = workspace.find_run(run)
    from stages.serve.export import export as run_export

    run_export(folder, Path(out))
    return Path(out)


def _cache(features: Place) -> str | None:
    return workspace.find_cache(features) if features else None
