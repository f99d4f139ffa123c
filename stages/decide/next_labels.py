"""Choose the unlabelled photos that are most worth labelling: uncertain, and unlike each other."""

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
LIKENESS_POWER = 3  # Of a cosine, so that only close neighbours are passed over.


def worth_labelling(
    model: Model, features: Features, ids: np.ndarray, most: int
) -> dict[int, Prediction]:
    """Some of `ids`, the most useful first, with what the model makes of each."""
    answers, doubts, vectors = list[Prediction](), [], []
    with progress("Judging", len(ids), "unlabelled photos") as advance:
        for piece, views, inference in model.infer(features, ids):
            answers += model.predictions(
                inference, features.images["path"].take(piece).to_pylist(), 1
            )
            doubts.append(model.head.task.doubt(inference.probabilities).cpu())
            vectors.append(views.cls.cpu().half())
            advance(len(piece))
    if not answers:
        return {}
    doubt, candidates = torch.cat(doubts).topk(min(len(ids), max(most, MAX_CANDIDATES)))
    order = candidates[spread_out(torch.cat(vectors)[candidates].float(), doubt, most)].tolist()
    return {int(ids[at]): answers[at] for at in order}


def spread_out(
    vectors: Float[Tensor, "photo width"], doubt: Float[Tensor, " photo"], most: int
) -> list[int]:
    """Take the most doubtful, lower the doubt about those like it, and repeat."""
    units, left, order = F.normalize(vectors - vectors.mean(0), dim=-1), doubt + 1e-9, []
    for _ in range(min(most, len(units))):
        order.append(best := int(left.argmax()))
        left = left * (1 - (units @ units[best]).clamp(0, 1) ** LIKENESS_POWER).clamp_min(1e-6)
        left[order] = -1
    return order
