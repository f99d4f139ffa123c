"""A model's answer for one photo, in names and plain numbers."""

from dataclasses import dataclass

TOP_K = 5
FIELDS = ("path", "label", "confidence", "novelty", "unsure", "top_labels", "top_confidences")


@dataclass(frozen=True)
class Prediction:
    path: str | None  # None for a photo that did not come from a file.
    label: str  # The best class.
    confidence: float  # Calibrated, from 0 to 1.
    novelty: float  # High for a photo unlike the training data.
    unsure: bool
    top_labels: list[str]
    top_confidences: list[float]
    labels: list[str]  # Every label that the photo is given, the surest first.
