"""95% intervals that allow for groups, whose photos tend to be right or wrong together.

Each is a Clopper-Pearson interval on the effective sample size.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import betaincinv

from stages.data.rates import TAIL

Groups = Int[np.ndarray, " photo"]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def proportion(
    outcomes: Bool[np.ndarray, " photo"], groups: Groups, tail: float = TAIL
) -> Estimate | None:
    if not len(outcomes):
        return None
    return _exact(float(outcomes.mean()), effective_size(outcomes, groups), tail)


def auroc(
    scores: Float[np.ndarray, " photo"], truth: Bool[np.ndarray, " photo"], groups: Groups
) -> Estimate | None:
    """The area under the ROC curve, with DeLong's variance summed within groups (Obuchowski)."""
    if truth.all() or not truth.any():
        return None
    wins, losses = (
        placements(scores[~truth], scores[truth]),
        placements(scores[truth], scores[~truth]),
    )
    value, influence = float(wins.mean()), np.zeros(len(truth))
    influence[truth], influence[~truth] = (
        (wins - value) / len(wins),
        (1 - losses - value) / len(losses),
    )
    least = min(effective_size(truth[side], groups[side]) for side in (truth, ~truth))
    is_one_group = (groups == groups[0]).all()
    variance = np.square(influence if is_one_group else np.bincount(groups, influence)).sum()
    # With few errors the variance comes out too low, so add one wrongly ranked photo.
    size = (value * (1 - value) + 1 / least) / (variance + 1 / least**2)
    return _exact(value, size, TAIL)


def placements(
    others: Float[np.ndarray, " other"], values: Float[np.ndarray, " item"]
) -> np.ndarray:
    """The share of `others` below each value. Ties count half."""
    others = np.sort(others)
    return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / (
        2 * len(others)
    )


def effective_size(outcomes: Bool[np.ndarray, " photo"], groups: Groups) -> float:
    """How many independent photos would give the same precision as these grouped ones.

    If there is only one group, every photo counts. A rare outcome gives a poor estimate of the
    correlation within groups, so the estimate is pulled towards 1 by one extra observation.
    """
    counts, n_photos = np.bincount(groups), len(outcomes)
    mates = np.square(counts).sum() / n_photos - 1
    if mates == 0 or counts.max() == n_photos:
        return n_photos
    share = outcomes.mean()
    n_rare, correlation = n_photos * min(share, 1 - share), 0.0
    if n_rare:
        inflation = np.square(np.bincount(groups, outcomes - share)).sum() / (
            n_photos * share * (1 - share)
        )
        n_groups = np.count_nonzero(counts)
        correlation = np.clip((inflation * n_groups / (n_groups - 1) - 1) / mates, 0, 1)
    return float(n_photos / (1 + mates * (n_rare * correlation + 1) / (n_rare + 1)))


def _exact(share: float, size: float, tail: float) -> Estimate:
    hits, misses = share * size, (1 - share) * size
    low = betaincinv(hits, misses + 1, tail) if share > 0 else 0
    high = betaincinv(hits + 1, misses, 1 - tail) if share < 1 else 1
    return Estimate(share, float(low), float(high))
