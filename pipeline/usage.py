"""What is done with a trained run or a cache, as functions. Each imports its stage when called."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cache.errors import PipelineError
from pipeline import workspace
from pipeline.workspace import Place

if TYPE_CHECKING:
    import dask.array
    import pyarrow

AUDITED_PHOTOS = 200


def explain(
    run: Place = None, *, features: Place = None, photos: Place = None, device: str | None = None
) -> Path:
    """Find a run's exemplars and write its report. Return the report's page.

    `features` and `photos` say where the run's cache and its photos are, if they have moved.
    """
    folder, cache = workspace.find_run(run), workspace.moved_cache(features)
    from stages.evaluate.run import evaluation
    from stages.explain.run import explain as run_explain

    results = evaluation(folder, cache, device)
    return run_explain(folder, cache, _expanded(photos), results, device)


def audit(
    run: Place = None,
    *,
    features: Place = None,
    photos: Place = None,
    sample: int = AUDITED_PHOTOS,
    device: str | None = None,
) -> dict[str, Any]:
    """Test what a run relies on by editing `sample` photos. Return what audit.json holds."""
    folder, cache = workspace.find_run(run), workspace.moved_cache(features)
    from stages.audit.run import audit as run_audit
    from stages.explain.run import show_audit

    result = run_audit(folder, cache, _expanded(photos), sample, device)
    show_audit(folder)
    return asdict(result)


def export(run: Place = None, *, out: str | Path, novelty: bool = True) -> Path:
    """Write a run's backbone and head as one ONNX file, and return its path."""
    folder = workspace.find_run(run)
    from stages.serve.export import export as run_export

    run_export(folder, file := Path(out).expanduser(), novelty)
    return file


def open_tokens(
    features: Place = None, *, split: str = "train", view: str = "eval"
) -> tuple["dask.array.Array", "pyarrow.Table"]:
    """Open a split's patch tokens lazily, and return them with the table of their photos.

    The array is image by row by column by width, dequantised to float32, in the table's order.
    """
    location = workspace.find_cache(features)
    from cache.lazy import lazy_tokens
    from stages.data.features import Features

    cache = Features(location)
    views = {name: cache.manifest.views[name] for name in cache.manifest.counts}
    if view not in views.get(split, ()):
        held = "; ".join(f"{name} in {', '.join(names)}" for name, names in views.items())
        raise PipelineError(f"{location} has no {split} split in the view {view}. It has {held}.")
    ids = cache.ids(split)
    return lazy_tokens(cache, view, ids, cache.grid), cache.images.take(ids)


def _expanded(photos: Place) -> Path | None:
    return Path(photos).expanduser() if photos else None
