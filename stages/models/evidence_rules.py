"""Fit a linear rule for which patches are evidence, to exact masks or to coarse regions."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional as F

from stages.data.features import Tokens

SHARE_PENALTY = 0.15  # On the summed loss, so it counts for less as there are more masks.
N_FOLDS, ENOUGH_HELD_OUT = 5, 40  # The second counts views. With many masks, one fold has enough.
MAX_SHIFT = 4.0  # Logits. Two or three masks can call for any threshold at all.
PENALTIES = (2e-3, 2e-4, 2e-4)  # Of successive fits, for tokens of unit total variance.
THRESHOLD = 0.54  # On the way from the background's mean score to the evidence's...
LEAN = 0.04  # ...and further for each unit of the background's log odds.
LOGIT_GAP = 12.0  # Between those two means.

Rule = tuple[Float[Tensor, " width"], Float[Tensor, ""]]  # A direction and a bias.


def folds_of(n_photos: int) -> Int[Tensor, " photo"]:
    """Runs of neighbours, so that photos taken from each class in turn leave no class out."""
    return torch.arange(n_photos) * N_FOLDS // max(n_photos, 1)


def fit_shares(
    tokens: Tokens,
    shares: Float[Tensor, "batch patch"],
    folds: Int[Tensor, " batch"],
    peak_share: float = 0.0,
) -> Rule:
    """Fit the share of each patch that is evidence, where that is known.

    A rule from a few masks finds less in new photos than in its own. So its threshold is the one
    that gives the best overlap in photos held out of the fit. A photo's views share a fold.
    The rule is for logits that will lose `peak_share` of their photo's highest.
    """
    x, mean, scale = _standardised(tokens)
    x, known, folds = x.unflatten(0, shares.shape), shares.isfinite(), folds.to(x.device)

    def fitted(chosen: Bool[Tensor, "batch patch"]) -> Tensor:
        return _logistic_regression(
            x[chosen], shares[chosen], SHARE_PENALTY / int(chosen.sum()), 60
        )

    weights, marked = fitted(known), folds[(shares > 0).any(1)]
    logits, judged = x @ weights, torch.ones_like(folds, dtype=torch.bool)
    if len(marked.unique()) > 1:  # One photo can only judge itself.
        judged = ~judged
        for fold in marked.unique():
            is_held = folds == fold
            logits[is_held] = x[is_held] @ fitted(known & ~is_held[:, None])
            judged |= is_held
            if (marked <= fold).sum() >= ENOUGH_HELD_OUT:
                break
    lowered, counted = peak_share * logits.amax(1, keepdim=True), known & judged[:, None]
    usual = -lowered[judged].mean()
    threshold = _best_threshold((logits - lowered)[counted], shares[counted])
    threshold = threshold.clamp(usual - MAX_SHIFT, usual + MAX_SHIFT)
    direction = weights[:-1] / scale
    return direction, weights[-1] * x[0, 0, -1] - mean @ direction - threshold / (1 - peak_share)


def fit_regions(tokens: Tokens, targets: Bool[Tensor, "batch patch"]) -> Rule:
    """Regions are coarse, so fit a stiff model to them, then refit it to its own answers."""
    x, mean, scale = _standardised(tokens)
    sides = targets.flatten()
    for penalty in PENALTIES:
        weights = _logistic_regression(x, sides, penalty)
        scores = x[:, :-1] @ weights[:-1]
        # A stiff model's own threshold can leave a small object out altogether.
        threshold = scores.quantile(1 - sides.float().mean())
        for _ in range(10):
            low, high = scores[scores <= threshold].mean(), scores[scores >= threshold].mean()
            odds = (scores < threshold).float().mean().clamp(0.3, 0.95).logit()
            threshold = low.lerp(high, THRESHOLD + LEAN * odds)
        sides = scores > threshold
    gain = LOGIT_GAP / (high - low).clamp_min(1e-6)
    direction = gain * weights[:-1] / scale
    return direction, -gain * threshold - mean @ direction


def _best_threshold(scores: Float[Tensor, " patch"], shares: Float[Tensor, " patch"]) -> Tensor:
    """The one with the greatest intersection over union, halfway between two scores."""
    scores, order = scores.sort(descending=True)
    found = shares[order].cumsum(0)
    n_taken = torch.arange(1, len(found) + 1, device=found.device)
    last = int((found / (n_taken + found[-1] - found)).argmax())
    return scores[last : last + 2].mean()


def _standardised(tokens: Tokens) -> tuple[Tensor, Tensor, Tensor]:
    """Rows of unit total variance with a constant appended, and the mean and scale used."""
    x = tokens.flatten(0, 1)
    mean, scale = x.mean(0), x.var(0).sum().sqrt().clamp_min(1e-6)
    return F.pad((x - mean) / scale, (0, 1), value=0.1), mean, scale


def _logistic_regression(x: Tensor, y: Tensor, penalty: float, n_steps: int = 12) -> Tensor:
    """The last column of `x` is the constant, whose weight goes unpenalised."""
    weights = torch.zeros(x.shape[1], device=x.device, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=n_steps, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = F.binary_cross_entropy_with_logits(x @ weights, y.float())
        value = value + penalty * weights[:-1].square().sum()
        value.backward()
        return value.detach()

    optimiser.step(loss)
    return weights.detach()
