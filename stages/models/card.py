"""What is known of a trained head, apart from its weights."""

from dataclasses import dataclass

from stages.console import note
from stages.images.encoding import Encoding
from stages.models.novelty import MAX_NOVELTY

ENOUGH_TO_CALIBRATE = 30


@dataclass(frozen=True)
class Card:
    """The facts in model.json, beside the recipe and the head's shape."""

    classes: list[str]
    encoding: Encoding
    storage: str
    features: str  # The cache's absolute path or URL.
    features_digest: str  # Of its manifest.
    seed: int
    temperature: float = 1.0
    bias: float = 0.0
    novelty_threshold: float = MAX_NOVELTY
    evidence_threshold: float = 0.0  # A less probable finding is shown no evidence.
    held_out_top1: float | None = None
    n_held_out: int | None = None  # Format version 1 does not say.

    @property
    def calibration_caveat(self) -> str | None:
        if self.held_out_top1 is None:
            return (
                "No photo was held out, so confidences are not calibrated, and unfamiliar photos "
                "are not marked unsure."
            )
        if (n_photos := self.n_held_out) is not None and n_photos < ENOUGH_TO_CALIBRATE:
            return (
                f"Only {n_photos} photo(s) could be held out, too few to calibrate confidences or "
                "to tell when to be unsure."
            )
        return None

    def note_if_uncalibrated(self) -> None:
        if self.calibration_caveat:
            note(self.calibration_caveat)
