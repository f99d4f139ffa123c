"""Choose the threshold that keeps a promise of recall or precision, on out-of-fold scores."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float

from cache.errors import PipelineError
from stages.console import note
from stages.data.features import Features
from stages.data.intervals import Groups, proportion
from stages.models import folder
from stages.models.model import Model
from stages.models.out_of_fold import OutOfFold
from stages.models.prediction import class_named
from stages.models.thresholds import Threshold, read_thresholds, save_thresholds

RISK = 0.05  # That a promise which is called supported is false.
MAX_CANDIDATES = 500
ANY = "any"


class Promise(NamedTuple):
    name: str
    measure: str
    target: float


def promise_of(name: str | None, recall: float | None, precision: float | None) -> Promise | None:
    asked = {"recall": recall, "precision": precision}
    given = [(measure, target) for measure, target in asked.items() if target is not None]
    if name is None and not given:
        return None
    if name is None or len(given) != 1:
        raise PipelineError("Give --class with either --recall or --precision.")
    ((measure, target),) = given
    if not 0 < target <= 1:
        raise PipelineError(
            f"--{measure} must be above 0 and at most 1, as in 0.98, not {target:g}."
        )
    return Promise(name, measure, target)


def standing_promises(run: Path, promise: Promise | None) -> list[Promise]:
    """The run's promises with a new one, which replaces any that it would interfere with."""
    model = Model.load(run, torch.device("cpu"), with_thresholds=False)
    standing, task = read_thresholds(run)[0], model.head.task
    if promise is None:
        return [Promise(each.name, each.measure, each.target) for each in standing]
    classes, kept = set(_classes(model, promise.name)), []
    for each in standing:
        if task.labels_compete or classes & set(each.classes):
            note(f"This replaces the threshold for {each.name}.")
        else:
            kept.append(Promise(each.name, each.measure, each.target))
    return [*kept, promise]


def set_thresholds(run: Path, location: str | None, promises: list[Promise]) -> list[Threshold]:
    """These become the run's only thresholds. For any, it needs its out-of-fold predictions."""
    with folder.claim_trained(run):
        model = Model.load(run, torch.device("cpu"), with_thresholds=False)
        thresholds = []
        if promises:
            model.card.note_if_uncalibrated()
            features, unseen = model.open_features(location), OutOfFold.load(run, model)
            if unseen is None:
                raise PipelineError(f"{run} has too few photos to hold any out. Add some.")
            thresholds = [_keep(promise, model, features, unseen) for promise in promises]
        save_thresholds(run, thresholds, model.checksum)
    return thresholds


def choose(
    scores: Float[np.ndarray, " photo"],
    truth: Bool[np.ndarray, " photo"],
    groups: Groups,
    measure: str,
    target: float,
) -> tuple[float, float, int | None]:
    """The threshold, the least that its measure surely is, and the photos needed if that is short.

    It is the cheapest threshold at which the measure surely reaches the target. Failing that, it is
    the surest of those that reach it on these photos.
    """
    levels = np.unique(scores[truth])  # The lowest is the best for recall.
    if len(levels) > MAX_CANDIDATES:  # They are densest near the end that matters for recall.
        levels = levels[np.unique(np.geomspace(1, len(levels), MAX_CANDIDATES).astype(int) - 1)]
    estimates, counts = [], []
    for level in levels:
        is_flagged = scores >= level
        among = truth if measure == "recall" else is_flagged
        estimates.append(proportion((truth & is_flagged)[among], groups[among], RISK))
        counts.append(int(among.sum()))
    values, lows, _ = np.array(estimates).T
    if len(sure := np.flatnonzero(lows >= target)):
        best = int(sure[-1 if measure == "recall" else 0])
        return float(levels[best]), float(lows[best]), None
    if values.max() < target:
        raise PipelineError(
            f"No threshold gives a {measure} of {target:.1%}. The most is {values.max():.1%}. Ask "
            "for less, or improve the model."
        )
    best = int(np.where(values >= target, lows, -1).argmax())
    # The bound's distance from 1 shrinks in proportion to the photos, if no further one is wrong.
    growth = math.log(max(lows[best], 1e-9)) / math.log(min(target, 1 - 1e-4))
    return float(levels[best]), float(lows[best]), math.ceil(counts[best] * growth - 1e-6)


def _keep(promise: Promise, model: Model, features: Features, unseen: OutOfFold) -> Threshold:
    task, classes = model.head.task, _classes(model, promise.name)
    ids = model.known(features, np.concatenate([features.ids("train"), features.ids("val")]))
    rows, logits = unseen.among(features, ids)
    ids, probabilities = ids[rows], model.calibrated(logits)
    members, label_sets = model.members(classes), features.label_sets(model.card.classes)[ids]
    truth = np.isin(label_sets, np.flatnonzero(members)).sum(1) > 0
    if truth.all() or not truth.any():
        raise PipelineError(
            f"A threshold needs held-out photos with and without {promise.name}, and {truth.sum()} "
            f"of {len(truth):,} have it. Add photos of both, from several groups."
        )
    scores, groups = task.any_of(probabilities, members).numpy(), features.groups[ids]
    level, at_least, n_needed = choose(scores, truth, groups, promise.measure, promise.target)
    is_flagged = scores >= level
    return Threshold(
        f"{ANY} finding"
        if promise.name.casefold() == ANY != classes[0].casefold()
        else promise.name,
        classes,
        promise.measure,
        promise.target,
        level,
        recall=float(is_flagged[truth].mean()),
        precision=float(truth[is_flagged].mean()),
        false_alarm_rate=float(is_flagged[~truth].mean()),
        n_positive=int(truth.sum()),
        n_negative=int((~truth).sum()),
        at_least=at_least,
        n_needed=n_needed,
    )


def _classes(model: Model, name: str) -> list[str]:
    """One class, or for "any", "any defect" and so on, all but the clean one."""
    classes, clean = model.card.classes, model.head.clean.tolist()
    if name.casefold() in map(str.casefold, classes) or name.casefold().split()[:1] != [ANY]:
        return [class_named(name, classes, "--class")]
    if model.head.task.labels_compete and not any(clean):
        raise PipelineError(
            f"--class {name} needs a clean class, and this run has none. Name a class, or train "
            "again with --clean-class."
        )
    return [each for each, is_clean in zip(classes, clean, strict=True) if not is_clean]
