"""Calibration, ranking and novelty detection, from per-image results."""

import numpy as np
from jaxtyping import Bool, Float

N_BINS = 15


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


def auroc(low: Float[np.ndarray, " item"], high: Float[np.ndarray, " other"]) -> float:
    """The share of pairs in which the item of `high` is the higher. Ties count half."""
    low = np.sort(low)
    below = (low.searchsorted(high, "left") + low.searchsorted(high, "right")) / 2
    return float(below.mean() / len(low))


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
