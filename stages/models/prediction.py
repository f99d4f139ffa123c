"""A model's answer for one photo, in names and plain numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxtyping import Bool, Float
from torch import Tensor

from cache.errors import PipelineError
from stages.console import some

TOP_K = 5
FIELDS = ("path", "label", "confidence", "novelty", "unsure", "top_labels", "top_confidences")


@dataclass(frozen=True)
class Prediction:
    path: str | None  # None for a photo that did not come from a file.
    label: str  # The best class, or the one that a threshold picks.
    confidence: float  # Calibrated, from 0 to 1.
    novelty: float  # High for a photo unlike the training data.
    unsure: bool
    top_labels: list[str]
    top_confidences: list[float]
    labels: list[str]  # Every label that the photo is given, the surest first.


def name_answers(
    classes: Sequence[str],
    paths: Sequence[str | None],
    probabilities: Float[Tensor, "batch class"],
    chosen: Bool[Tensor, "batch class"],
    novelty: Float[Tensor, " batch"],
    unsure: Bool[Tensor, " batch"],
    top_k: int,
) -> list[Prediction]:
    """The chosen classes come first, and then the likeliest."""
    n_chosen = chosen.sum(1).tolist()
    order = (
        probabilities.where(~chosen, 1 + 2 * probabilities)
        .topk(min(max([top_k, *n_chosen]), len(classes)))
        .indices
    )
    ranked = [[classes[label] for label in row] for row in order.tolist()]
    columns = probabilities.gather(1, order).tolist(), novelty.tolist(), unsure.tolist()
    return [
        Prediction(
            path, top[0], chances[0], novel, is_unsure, top[:top_k], chances[:top_k], top[:n]
        )
        for path, top, n, chances, novel, is_unsure in zip(
            paths, ranked, n_chosen, *columns, strict=True
        )
    ]


def class_named(name: str, classes: Sequence[str], flag: str) -> str:
    """The class as the model spells it. Case may differ, where that leaves no doubt."""
    matches = (
        [name]
        if name in classes
        else [c for c in classes if c.casefold() == name.strip().casefold()]
    )
    if len(matches) != 1:
        raise PipelineError(f"{flag} {name} is not a class. There are {some(classes, 12)}.")
    return matches[0]
