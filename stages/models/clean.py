"""A clean class: photos of the place with nothing in it. Other photos add a finding to those."""

from statistics import NormalDist
from typing import Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from stages.data.features import Features, places_in_class
from stages.models.metrics import auroc

SHRINKAGE = 0.3  # Of the mean variance, added along every direction.
MAX_TOKENS = 2**16  # That a Gaussian is fitted to.
SEARCH_TOKENS, SEARCH_PHOTOS = 2**17, (8, 64)  # In all classes together, and of each class.
MIN_PHOTOS, N_RIVALS = 4, 8
PEAK_PATCHES = 4
SIGNIFICANCE = 0.025  # The chance of finding a clean class where there is none.

Tokens = Float[Tensor, "batch patch width"]


class Distance(nn.Module):
    """How unlike some photos' patches a patch is, under one Gaussian."""

    mean: Float[Tensor, " width"]
    whitening: Float[Tensor, "width width"]

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("whitening", torch.eye(width))

    def fit(self, tokens: Tokens) -> Self:
        points = tokens.flatten(0, 1)
        self.mean = points.mean(0)
        covariance = torch.cov(points.T).cpu()
        covariance.diagonal().add_(SHRINKAGE * covariance.diagonal().mean() + 1e-8)
        factor = torch.linalg.cholesky(covariance)
        inverse = torch.linalg.solve_triangular(factor, torch.eye(len(factor)), upper=False)
        self.whitening = inverse.T.contiguous().to(points.device)
        return self

    def forward(self, tokens: Tokens) -> Float[Tensor, "batch patch"]:
        """The logarithm of the squared Mahalanobis distance."""
        white = (tokens - self.mean.to(tokens.dtype)) @ self.whitening.to(tokens.dtype)
        return 2 * torch.linalg.vector_norm(white, dim=-1).float().clamp_min(1e-6).log()


def find_clean_class(features: Features, device: torch.device) -> int | None:
    """Find the class against which other photos have a spot that stands out, and not the reverse.

    A spot's height is measured within its photo. That ignores what differs all over, such as the
    species of a bird or the grain of a texture.
    """
    ids, labels = features.ids("train"), features.labels(features.classes)
    n_classes, grid = len(features.classes), features.grid
    limit = int(np.clip(SEARCH_TOKENS // grid.n_patches // n_classes, *SEARCH_PHOTOS))
    ids = features.some_of_each_class(ids[labels[ids] < n_classes], limit)
    ids = ids[np.argsort(places_in_class(labels[ids]), kind="stable")]  # Each class in turn.
    groups = features.images["group"].fill_null("").to_numpy()
    members = {c: ids[labels[ids] == c] for c in np.unique(labels[ids]).tolist()}
    members = {c: own[np.argsort(groups[own], kind="stable")] for c, own in members.items()}
    members = {c: own for c, own in members.items() if len(own) >= MIN_PHOTOS}
    if not members or n_classes < 2:
        return None
    pool = ids[: max(2 * limit, SEARCH_PHOTOS[1] // 2)]
    shared = features.tokens(pool, device)

    def stands_out(reference: int, strangers: Tokens) -> float:
        """How often a stranger's spot is higher than that of a held-out photo of the reference."""
        first, second = features.tokens(members[reference], device).chunk(2)
        own, theirs = [], []
        for fitted, held_out, tested in zip(
            (first, second), (second, first), strangers.chunk(2), strict=False
        ):
            distance = Distance(features.width).fit(fitted)
            own.append(_spot(distance(held_out)))
            theirs.append(_spot(distance(tested)))
        return auroc(np.concatenate(own), np.concatenate(theirs))

    margins = {}
    for label, own in members.items():
        others = shared[labels[pool] != label]
        error = np.sqrt((len(own) + len(others) + 1) / (12 * len(own) * len(others)))
        margins[label] = (stands_out(label, others) - 0.5) / error
    best = max(margins, key=margins.__getitem__)
    if margins[best] < NormalDist().inv_cdf(1 - SIGNIFICANCE / len(members)):
        return None
    candidates = features.tokens(members[best], device)
    reverse = [stands_out(c, candidates) for c in [c for c in members if c != best][:N_RIVALS]]
    return best if not reverse or np.mean(reverse) < 0.5 else None


def _spot(distances: Float[Tensor, "batch patch"]) -> Float[np.ndarray, " batch"]:
    peak = distances.topk(PEAK_PATCHES).values.mean(1)
    return (peak - distances.quantile(0.25, dim=1)).cpu().numpy()
