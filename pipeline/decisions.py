"""From scores to decisions, as functions. Each imports its stage when called."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from cache.errors import PipelineError
from pipeline import params, workspace
from pipeline.workspace import Place
from stages.console import note
from stages.models.folder import WEIGHTS

if TYPE_CHECKING:
    from stages.decide.review import Review
    from stages.models.results import Results
    from stages.models.thresholds import Threshold

NEXT_PHOTOS = 100


def cross_validate(
    features: Place = None,
    *,
    by_group: bool = False,
    with_test: bool = False,
    out: Place = None,
    device: str | None = None,
    **settings: Any,
) -> "Results":
    """Score a setting on folds of the training photos, by default five.

    `settings` are the flags of `pipeline fit-head`, with underscores, `folds` among them.
    """
    from stages.data.features import Features
    from stages.evaluate.folds import score_folds
    from stages.fit_head import cross_validation
    from stages.fit_head.config import FitConfig
    from stages.fit_head.run import check_classes
    from stages.models.folder import claim

    if by_group and settings.get("folds") is not None:
        raise PipelineError("--by-group makes a fold of each group. Leave --folds out.")
    config, location = (
        FitConfig.of(**params.combine("fit_head", settings)),
        workspace.find_cache(features),
    )
    words = [
        workspace.run_name(location, config),
        *["with-test"] * with_test,
        "by-group" if by_group else "cv",
    ]
    folder = Path(out).expanduser() if out else workspace.RUNS / "-".join(words)
    if (folder / WEIGHTS).exists():
        raise PipelineError(f"{folder} holds a model, whose results would be lost. Change --out.")
    cache = Features(location)
    check_classes(cache)
    if with_test:
        cache = cross_validation.with_held_out_splits(cache)
    elif n_unused := len(cache.ids("val")) + len(cache.ids("test")):
        note(f"The {n_unused:,} test and validation photos stay out. --with-test folds them too.")
    with claim(folder):
        results = score_folds(
            cache, *cross_validation.cross_validate(cache, config, by_group, device), folder
        )
    note(f"Wrote {folder}.")
    return results


def threshold(
    run: Place = None,
    *,
    label: str | None = None,
    recall: float | None = None,
    precision: float | None = None,
    clear: bool = False,
    features: Place = None,
    device: str | None = None,
) -> list["Threshold"]:
    """Give a run a threshold for the class `label`, or for "any" but the clean class.

    With no label, its thresholds are chosen again. Return all that the run then has.
    """
    folder, cache = workspace.find_run(run), workspace.moved_cache(features)
    from stages.decide.threshold import promise_of, set_thresholds, standing_promises
    from stages.fit_head.run import complete_out_of_fold

    promise = promise_of(label, recall, precision)
    if clear and promise:
        raise PipelineError("--clear drops the run's thresholds. Leave --class out.")
    if promises := [] if clear else standing_promises(folder, promise):
        complete_out_of_fold(folder, cache, device)
    return set_thresholds(folder, cache, promises)


def review(
    run: Place = None, *, next: int = NEXT_PHOTOS, features: Place = None, device: str | None = None
) -> "Review":
    """List the training labels that are likely wrong, and the `next` photos to label."""
    folder, cache = workspace.find_run(run), workspace.moved_cache(features)
    from stages.decide.review import review as run_review
    from stages.fit_head.run import complete_out_of_fold

    complete_out_of_fold(folder, cache, device)
    return run_review(folder, cache, next, device)
