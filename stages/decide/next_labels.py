"""Choose the unlabelled photos that are most worth labelling: those that stand for the most doubt.

This is uncertainty herding (Bae et al., arXiv 2412.20644). A label speaks for the photos that are
like it, so the best one is typical of many doubtful photos for which no label speaks yet.
"""

import heapq

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from stages.console import progress
from stages.data.features import Features
from stages.models.model import Model
from stages.models.prediction import Prediction

MAX_CANDIDATES = 8000
LIKENESS_POWER = 3  # Of a cosine, so that a label speaks only for close neighbours.
ROWS_AT_ONCE = 1024

Vectors = Float[Tensor, "photo width"]


def worth_labelling(
    model: Model, features: Features, ids: np.ndarray, most: int
) -> dict[int, Prediction]:
    """Some of `ids`, the most useful first, with what the model makes of each."""
    if not (most and len(ids)):
        return {}
    answers, doubts = list[Prediction](), []
    with progress("Judging", len(ids), "unlabelled photos") as advance:
        for piece, _, inference in model.infer(features, ids):
            answers += model.predictions(
                inference, features.images["path"].take(piece).to_pylist(), 1
            )
            doubts.append(model.head.task.doubt(inference.probabilities))
            advance(len(piece))
    doubt = torch.cat(doubts)
    candidates = doubt.topk(min(len(ids), max(most, MAX_CANDIDATES))).indices.sort().values
    rows = candidates.cpu().numpy()
    vectors, labelled = map(features.class_tokens, (ids[rows], features.ids("train")))
    order = rows[herd(vectors.to(model.device), doubt[candidates], labelled.to(model.device), most)]
    return {int(ids[at]): answers[at] for at in order}


def herd(
    vectors: Vectors, doubt: Float[Tensor, " photo"], labelled: Vectors, most: int
) -> list[int]:
    """Take the photo that would cover the most doubt that is still uncovered, and repeat."""
    centre = (vectors.sum(0) + labelled.sum(0)) / (len(vectors) + len(labelled))
    units, covered = F.normalize(vectors - centre, dim=-1), torch.zeros_like(doubt)

    def likeness(some: Vectors) -> Float[Tensor, "some photo"]:
        return (some @ units.T).clamp_(0, 1).pow_(LIKENESS_POWER)

    def gains(some: Vectors) -> list[float]:
        """Rounded, so that copies tie and the one in most doubt is taken."""
        return [round(g, 4) for g in (likeness(some).sub_(covered).clamp_min_(0) @ doubt).tolist()]

    for some in labelled.split(ROWS_AT_ONCE):
        covered = covered.maximum(likeness(F.normalize(some - centre, dim=-1)).amax(0))
    first = [gain for some in units.split(ROWS_AT_ONCE) for gain in gains(some)]
    doubts = doubt.tolist()
    queue = sorted((-gain, -doubts[at], at, 0) for at, gain in enumerate(first))
    order: list[int] = []
    # A gain can only fall, so it is brought up to date only when it comes to the front.
    while queue and len(order) < most:
        _, tie_break, at, n_taken_then = heapq.heappop(queue)
        if n_taken_then < len(order):
            heapq.heappush(queue, (-gains(units[at, None])[0], tie_break, at, len(order)))
        else:
            order.append(at)
            covered = covered.maximum(likeness(units[at, None])[0])
    return order
