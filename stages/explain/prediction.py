"""A model's verdict on one photo, in names and plain numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

from stages.fit_head.model import Verdict


@dataclass(frozen=True)
class Prediction:
    path: str | None  # None for a photo that did not come from a file.
    label: str
    confidence: float  # Calibrated, from 0 to 1.
    novelty: float  # High for a photo unlike the training data.
    unsure: bool
    top_labels: list[str]
    top_confidences: list[float]


def predictions(
    verdict: Verdict, paths: Sequence[str | None], classes: list[str], top_k: int
) -> list[Prediction]:
    best = verdict.probabilities.topk(min(top_k, len(classes)))
    names = [[classes[label] for label in row] for row in best.indices.tolist()]
    columns = (
        paths,
        names,
        best.values.tolist(),
        verdict.novelty.tolist(),
        verdict.unsure.tolist(),
    )
    return [
        Prediction(path, labels[0], chances[0], novelty, unsure, labels, chances)
        for path, labels, chances, novelty, unsure in zip(*columns, strict=True)
    ]
