"""95% intervals that allow for groups, whose photos tend to be right or wrong together.

Each is Clopper and Pearson's, for the number of independent photos that the sample is worth.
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
    """Its variance is DeLong's, summed within groups as Obuchowski does."""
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
    # Few errors say little of their spread, so one more photo is taken to be wholly misplaced.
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
    """Where all are of one group, the result is of that group alone, and each photo counts.

    Rare outcomes say little of how they cluster. One more is assumed that takes its whole group.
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
