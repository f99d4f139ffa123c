"""The loss terms, as docs/methods.md defines them. Each takes float32 and returns a mean."""

from collections.abc import Callable

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional as F

from stages.images.geometry import Affine, Grid, warp

Maps = Float[Tensor, "batch patch part"]
Loss = Float[Tensor, ""]
Terms = dict[str, Callable[[], Loss]]  # Only those that a recipe weighs are computed.

TINY = 1e-8
CONTRAST_TEMPERATURE = 0.02


def cluster(similarity: Float[Tensor, "*batch patch part"]) -> Loss:
    """Pull each patch towards its nearest component."""
    return -similarity.logsumexp(-1).mean()


def discriminative(scores: Float[Tensor, "*batch class"], target: Tensor) -> Loss:
    """Binary cross-entropy, summed over classes."""
    return _binary_cross_entropy(scores, target).sum(-1).mean()


def contrast(units: Float[Tensor, "*batch vector width"]) -> Loss:
    """Keep unit vectors apart: each should be the nearest to itself by far."""
    logits = units @ units.mT / CONTRAST_TEMPERATURE
    return -logits.log_softmax(-1).diagonal(dim1=-2, dim2=-1).mean()


def consistency(maps: Float[Tensor, "batch patch depth part"], grid: Grid, affine: Affine) -> Loss:
    """Two views should give the same place to the same component (CARL)."""
    first, second, shared = _paired(maps.flatten(2), grid, affine)
    agreement = (first * second).unflatten(2, maps.shape[2:]).sum(-1)
    return _weighted_mean(-(agreement + TINY).log().mean(-1), shared)


def equivariance(maps: Maps, grid: Grid, affine: Affine) -> Loss:
    """Two views' maps should match where the views overlap."""
    first, second, shared = _paired(maps, grid, affine)
    cosine = F.cosine_similarity(first * shared[..., None], second * shared[..., None], dim=1)
    return _weighted_mean(1 - cosine.mean(-1), shared.any(1))


def evidence(predicted: Float[Tensor, "*batch patch"], prior: Tensor) -> Loss:
    """The foreground should be where the pixels give the class."""
    return _binary_cross_entropy(predicted, prior).mean()


def part_prior(maps: Maps, prior: Maps) -> Loss:
    """Each patch of evidence should go to the part that its like go to in other images."""
    return -(prior * (maps + TINY).log()).sum(-1).mean()


def role(errors: Float[Tensor, "batch part"], weights: Float[Tensor, "batch part"]) -> Loss:
    """Each part that is there should give the class by itself."""
    return _weighted_mean(errors, weights)


def distillation(
    vectors: Float[Tensor, "batch part width"],
    weights: Float[Tensor, "batch part"],
    cls: Float[Tensor, "batch width"],
) -> Loss:
    """The parts together should describe the image as the backbone's class token does."""
    cosine = F.cosine_similarity((weights[..., None] * vectors).sum(1), cls, dim=-1)
    return _weighted_mean(1 - cosine, weights.sum(1))


def sparsity(findings: Float[Tensor, "batch patch"], prior: Float[Tensor, "batch patch"]) -> Loss:
    """In any photo, the patches that are most like clean ones should hold no finding."""
    return _weighted_mean(F.softplus(findings), (prior < prior.mean(1, keepdim=True)).float())


def presence(maps: Maps, grid: Grid) -> Loss:
    """Each part should appear somewhere in the batch."""
    return 1 - smoothed(maps, grid).amax((0, 1)).mean()


def background_presence(background: Float[Tensor, "batch patch 1"], grid: Grid) -> Loss:
    """Each image should have background, and near its border."""
    pooled = smoothed(background, grid)[..., 0]
    down, across = (torch.linspace(-1, 1, n - 2, device=pooled.device).square() for n in grid)
    border = (down[:, None] + across).flatten() / 2
    return -((pooled * border).amax(1) + TINY).log().mean()


def total_variation(maps: Maps, grid: Grid) -> Loss:
    """Neighbouring patches should belong to the same part."""
    laid_out = maps.unflatten(1, grid)
    down, across = (laid_out.diff(dim=axis).abs().sum((1, 2, 3)) for axis in (1, 2))
    return (down + across).mean() / maps.shape[1]


def orthogonality(vectors: Float[Tensor, "batch part width"]) -> Loss:
    """Parts should describe different things."""
    units = F.normalize(vectors, dim=-1)
    return (units @ units.mT - torch.eye(units.shape[1], device=units.device)).square().mean()


def entropy(maps: Maps) -> Loss:
    """Each patch should belong to one part."""
    return -(maps * (maps + TINY).log()).sum(-1).mean()


def concentration(maps: Maps, grid: Grid) -> Loss:
    """Each part should lie close to its centroid."""
    places = grid.centres(maps.device) / 2  # In widths of the image.
    centroids = maps.mT @ places / (maps.sum(1)[..., None] + TINY)
    return (maps * (places[:, None] - centroids[:, None]).square().sum(-1)).mean()


def smoothed(maps: Maps, grid: Grid) -> Float[Tensor, "batch inner part"]:
    """3 by 3 averages, without padding."""
    laid_out = maps.unflatten(1, grid)
    rows = laid_out[:, :-2] + laid_out[:, 1:-1] + laid_out[:, 2:]
    return (rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]).flatten(1, 2) / 9


def _paired(
    maps: Maps, grid: Grid, affine: Affine
) -> tuple[Maps, Maps, Bool[Tensor, "image patch"]]:
    """The first views' maps, the second views' on the same grid, and where they overlap."""
    (first, second), (to_first, to_second) = maps.chunk(2), affine.chunk(2)
    return first, *warp(second, grid, to_second, to_first)


def _binary_cross_entropy(probability: Tensor, target: Tensor) -> Tensor:
    miss = (1 - probability).clamp_min(0)
    return -(target * (probability + TINY).log() + (1 - target) * (miss + 1e-6).log())


def _weighted_mean(values: Tensor, weights: Tensor) -> Loss:
    return (values * weights).sum() / weights.sum().clamp_min(1)
