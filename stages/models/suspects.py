"""Training photos whose label is probably wrong, as judged by models that never saw them.

A head learns a wrong label by heart, and so cannot be asked about its own training photos.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from stages.data.features import Features
from stages.data.folds import folds_if_possible
from stages.models.model import Model
from stages.models.out_of_fold import OutOfFold
from stages.models.prediction import TOP_K, Prediction, name_answers
from stages.models.tasks import Logits, Targets, Task, scale

N_FOLDS = 5
SHRINKAGE = 1.0  # Of the mean variance, added along every direction.
MAX_TO_CALIBRATE = 20_000


@dataclass(frozen=True)
class Suspect:
    id: int
    belief: float  # The probability of the label, or labels, that it has.
    suggestion: Prediction


def find_suspects(run: Path, model: Model, features: Features) -> list[Suspect]:
    """The least believed come first. The head joins in, if the run has its folds' predictions."""
    task, classes = model.head.task, model.card.classes
    ids = model.known(features, features.ids("train"))
    folds = folds_if_possible(features, ids, N_FOLDS, 0)
    if not folds.any():
        return []
    targets = task.targets(torch.from_numpy(features.label_sets(classes)[ids]), len(classes))
    vectors = F.normalize(features.class_tokens(ids), dim=-1)
    logits, is_judged = _discriminants(vectors, targets, folds)
    if not is_judged.any():
        return []
    ids, logits, targets = ids[is_judged], logits[is_judged], targets[is_judged]
    logits = _calibrated(task, logits, targets)
    is_vouched_for = torch.zeros(len(ids), dtype=torch.bool)
    if unseen := OutOfFold.load(run, model):
        rows, second = unseen.among(features, ids)
        is_vouched_for[rows] = (task.choose(model.calibrated(second)) == targets[rows]).all(1)
        logits[rows] = (logits[rows] + model.scaled(second)) / 2
        logits = _calibrated(task, logits, targets)
    probabilities, beliefs = task.activate(logits), (-task.loss(logits, targets)).exp()
    chosen, order = task.choose(probabilities), beliefs.argsort(stable=True)
    order = order[((chosen != targets).any(1) & ~is_vouched_for)[order]]
    doubted, unknown = ids[order.numpy()], torch.zeros(len(order))
    paths = features.images["path"].take(doubted).to_pylist()
    answers = name_answers(
        classes, paths, probabilities[order], chosen[order], unknown, unknown > 0, TOP_K
    )
    return list(map(Suspect, doubted.tolist(), beliefs[order].tolist(), answers))


def _discriminants(
    vectors: Float[Tensor, "image width"], targets: Targets, folds: Int[np.ndarray, " image"]
) -> tuple[Logits, np.ndarray]:
    """Linear discriminant analysis, out of fold. Class means are hardly moved by a wrong label.

    Also return whether each image's labels all had other images to judge it by.
    """
    logits, is_judged = torch.empty_like(targets), np.zeros(len(folds), bool)
    for is_held in (folds == fold for fold in range(folds.max() + 1)):
        centre, known = vectors[~is_held].mean(0), targets[~is_held]
        centred, counts = vectors[~is_held] - centre, known.sum(0)
        means = known.T @ centred / counts.clamp_min(1)[:, None]
        residuals = centred - F.normalize(known, p=1) @ means
        covariance = residuals.T @ residuals / len(residuals)
        covariance.diagonal().add_(SHRINKAGE * covariance.diagonal().mean() + 1e-6)
        weights = torch.linalg.solve(covariance, means.T)
        scores = (vectors[is_held] - centre) @ weights - (means * weights.T).sum(1) / 2
        logits[is_held] = scores.where(counts > 0, scores.min())
        is_judged[is_held] = ~targets[is_held][:, counts == 0].any(1).numpy()
    return logits / logits.std().clamp_min(1e-6), is_judged


def _calibrated(task: Task, logits: Logits, targets: Targets) -> Logits:
    return scale(logits, **task.calibrate(logits[:MAX_TO_CALIBRATE], targets[:MAX_TO_CALIBRATE]))
