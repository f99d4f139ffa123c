"""Calibration, ranking and novelty detection, from per-image results."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from stages.data.intervals import Groups, placements

N_BINS = 15
N_DRAWS = 400


@dataclass(frozen=True)
class Answers:
    """What a model made of some labelled images."""

    probabilities: Float[np.ndarray, "image class"]
    chosen: Bool[np.ndarray, "image class"]
    truth: Bool[np.ndarray, "image class"]
    groups: Groups

    @property
    def is_right(self) -> Bool[np.ndarray, " image"]:
        return (self.chosen == self.truth).all(1)

    @property
    def tested(self) -> list[int]:
        """The classes that have images."""
        return np.flatnonzero(self.truth.any(0)).tolist()


def reliability(
    confidence: Float[np.ndarray, " image"], correct: Bool[np.ndarray, " image"]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The count, mean confidence and accuracy of each equal-width bin that has images."""
    bins = np.minimum(confidence * N_BINS, N_BINS - 1).astype(int)
    counts, confidences, hits = (np.bincount(bins, w) for w in (None, confidence, correct))
    used = counts > 0
    return counts[used], 100 * confidences[used] / counts[used], 100 * hits[used] / counts[used]


def calibration_error(
    confidence: Float[np.ndarray, " image"], correct: Bool[np.ndarray, " image"]
) -> float:
    counts, confidences, accuracies = reliability(confidence, correct)
    return float(np.average(np.abs(confidences - accuracies), weights=counts))


def error_by_chance(confidence: Float[np.ndarray, " image"]) -> float:
    """The calibration error that a perfectly calibrated model stays under, in 95% of such tests."""
    counts, confidences, _ = reliability(confidence, np.zeros(len(confidence), bool))
    hits = np.random.default_rng(0).binomial(
        counts, confidences.clip(0, 100) / 100, (N_DRAWS, len(counts))
    )
    return float(np.quantile(np.abs(100 * hits - confidences * counts).sum(1) / counts.sum(), 0.95))


def auroc(low: Float[np.ndarray, " item"], high: Float[np.ndarray, " other"]) -> float:
    """The share of pairs in which the item of `high` is the higher. Ties count half."""
    return float(placements(low, high).mean())


def detection(
    known: Float[np.ndarray, " image"], foreign: Float[np.ndarray, " other"]
) -> dict[str, float]:
    """How well novelty tells foreign images from known ones, which count as the positives."""
    return {
        "novelty_auroc": 100 * auroc(known, foreign),
        "novelty_fpr95": float(100 * (foreign <= np.quantile(known, 0.95)).mean()),
    }


def average_precision(
    scores: Float[np.ndarray, " item"], truth: Bool[np.ndarray, " item"]
) -> float:
    """As scikit-learn defines it. It runs on every photo's pixels, so it only sorts."""
    positives, everything = np.sort(scores[truth]), np.sort(scores)
    hits = len(positives) - positives.searchsorted(positives)
    return 100 * float(np.mean(hits / (len(everything) - everything.searchsorted(positives))))


def operating_points(
    scores: Float[np.ndarray, " item"], truth: Bool[np.ndarray, " item"]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score from the highest, with the hits and the false alarms that reach it."""
    levels = np.unique(scores)[::-1]
    hits, false_alarms = (
        side.sum() - np.sort(scores[side]).searchsorted(levels) for side in (truth, ~truth)
    )
    return levels, hits, false_alarms
