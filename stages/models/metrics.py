"""Calibration, ranking and novelty detection, from per-image results. All are percentages."""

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


def detection(
    known: Float[np.ndarray, " image"], foreign: Float[np.ndarray, " other"]
) -> dict[str, float]:
    """How well novelty tells foreign images from known ones, which count as the positives."""
    known = np.sort(known)
    below = (known.searchsorted(foreign, "left") + known.searchsorted(foreign, "right")) / 2
    return {
        "novelty_auroc": float(100 * below.mean() / len(known)),
        "novelty_fpr95": float(100 * (foreign <= np.quantile(known, 0.95)).mean()),
    }


def average_precision(
    scores: Float[np.ndarray, " item"], truth: Bool[np.ndarray, " item"]
) -> float:
    from sklearn.metrics import average_precision_score

    return 100 * float(average_precision_score(truth, scores))
