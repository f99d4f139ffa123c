"""A clean class: photos of the place with nothing in it. Other photos add a finding to those."""

from collections.abc import Container
from statistics import NormalDist
from typing import Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from stages.data.features import Features, Tokens, places_in_class
from stages.models.metrics import auroc

SHRINKAGE = 0.3  # Of the mean variance, added along every direction.
MAX_TOKENS = 2**16  # That a Gaussian is fitted to.
SEARCH_PHOTOS, MIN_OF_EACH, MAX_OF_EACH = 512, 8, 64
SEARCH_TOKENS = 2**18  # Of one class, at most.
MIN_PHOTOS, N_CANDIDATES, N_RIVALS = 4, 3, 8
PEAK_PATCHES = 4
SIGNIFICANCE = 0.025  # The chance of finding a clean class where there is none.
PLAIN = 0.97  # An AUROC: nearly every pair of photos agrees.

Distances = Float[Tensor, "batch patch"]


class Distance(nn.Module):
    """How unlike some photos' patches a patch is, under one Gaussian."""

    mean: Float[Tensor, " width"]
    whitening: Float[Tensor, "width width"]

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("whitening", torch.eye(width))

    def fit(self, tokens: Tokens) -> Self:
        points = tokens.flatten(0, 1)[:: 1 + (tokens[..., 0].numel() - 1) // MAX_TOKENS]
        self.mean = points.mean(0)
        covariance = torch.cov(points.T).cpu()
        covariance.diagonal().add_(SHRINKAGE * covariance.diagonal().mean() + 1e-8)
        factor = torch.linalg.cholesky(covariance)
        inverse = torch.linalg.solve_triangular(factor, torch.eye(len(factor)), upper=False)
        self.whitening = inverse.T.contiguous().to(points.device)
        return self

    def forward(self, tokens: Tokens) -> Distances:
        """The logarithm of the squared Mahalanobis distance."""
        weight, bias = self.whitening.T, -(self.mean[:, None] * self.whitening).sum(0)
        white = F.linear(tokens, weight.to(tokens.dtype), bias.to(tokens.dtype))
        return (
            2 * torch.linalg.vector_norm(white, dim=-1, dtype=torch.float32).clamp_min(1e-6).log()
        )


def find_clean_class(
    features: Features, ruled_out: Container[int], device: torch.device
) -> int | None:
    """Find the class against which other photos have a spot that stands out, and not the reverse.

    A spot's height is measured within its photo. That ignores what differs all over, such as the
    species of a bird or the grain of a texture. No photo is judged by a Gaussian fitted to it.
    """
    labels, n_classes = features.labels(features.classes), len(features.classes)
    limit = min(SEARCH_PHOTOS // n_classes, SEARCH_TOKENS // features.grid.n_patches, MAX_OF_EACH)
    limit = max(limit, MIN_OF_EACH)
    ids = features.ids("train")
    ids = ids[np.argsort(places_in_class(features.groups[ids]), kind="stable")]  # Copies come last.
    ids = features.some_of_each_class(ids[labels[ids] < n_classes], limit)
    ids = ids[np.argsort(places_in_class(labels[ids]), kind="stable")]  # Each class in turn.
    groups = features.images["group"].fill_null("").to_numpy()

    def in_groups(ids: np.ndarray) -> np.ndarray:
        """In this order, halving them parts no group but one."""
        return ids[np.argsort(groups[ids], kind="stable")]

    pool = in_groups(ids[: 2 * max(limit, min(n_classes, 2 * MIN_OF_EACH))])
    shared = features.tokens(pool, device)
    members = {label: in_groups(ids[labels[ids] == label]) for label in range(n_classes)}
    tested = [c for c in members if min(len(members[c]), (labels[pool] != c).sum()) >= MIN_PHOTOS]
    if not tested:
        return None

    def own_and_others(label: int) -> tuple[Tokens, Tokens]:
        return features.tokens(members[label], device), shared[labels[pool] != label]

    scores = {c: _stands_out(*own_and_others(c)) for c in tested if c not in ruled_out}
    bar = NormalDist().inv_cdf(1 - SIGNIFICANCE / len(tested))
    # A faint defect's class can score as high as the clean one. The further tests tell them apart.
    for label in sorted(scores, key=lambda label: -scores[label])[:N_CANDIDATES]:
        if scores[label] <= 0:
            break
        own, others = own_and_others(label)
        own_from_own, others_from_own = map(torch.exp, _distances(own, others))
        others_from_others, own_from_others = map(torch.exp, _distances(others, own))
        # Against each other's Gaussians. A large finding raises all of its photo's distances.
        findings = _spot(own_from_others.sqrt()), _spot(others_from_own.sqrt())
        # A spot that only the class's own Gaussian explains, as a mild defect's does.
        marks = _spot(others_from_others - others_from_own), _spot(own_from_others - own_from_own)
        is_likely = scores[label] >= bar >= _z_score(*marks)
        is_plain = auroc(*findings) >= PLAIN > auroc(*marks) and _z_score(*findings) >= bar
        if not (is_likely or is_plain):
            continue
        rivals = [rival for rival in tested if rival != label][:N_RIVALS]
        reverse = [_stands_out(features.tokens(members[rival], device), own) for rival in rivals]
        if sum(reverse) <= 0 and max(reverse, default=0) < bar:
            return label
    return None


def _stands_out(own: Tokens, strangers: Tokens) -> float:
    """How surely strangers have higher spots than a class's own photos, against that class."""
    return _z_score(*map(_spot, _distances(own, strangers)))


def _distances(own: Tokens, strangers: Tokens) -> tuple[Distances, Distances]:
    """Those of a class's own photos and of strangers, from the other half of that class."""
    ours, theirs = [], []
    for (fitted, held_out), (_, tested) in zip(_halves(own), _halves(strangers), strict=True):
        distance = Distance(own.shape[2]).fit(fitted)
        ours.append(distance(held_out))
        theirs.append(distance(tested))
    return torch.cat(ours), torch.cat(theirs)


def _halves(tokens: Tokens) -> list[tuple[Tokens, Tokens]]:
    first, second = tokens.chunk(2)
    return [(first, second), (second, first)]


def _spot(values: Distances) -> Float[np.ndarray, " batch"]:
    return (values.topk(PEAK_PATCHES).values.mean(1) - values.quantile(0.25, dim=1)).cpu().numpy()


def _z_score(low: np.ndarray, high: np.ndarray) -> float:
    """Of Mann and Whitney's test."""
    error = np.sqrt((len(low) + len(high) + 1) / (12 * len(low) * len(high)))
    return (auroc(low, high) - 0.5) / error
