"""Affine maps from a view to its photo, and moving things between views.

Coordinates are (x, y), and run from -1 to 1 between the outer edges of a view or an upright photo.
"""

import math

import torch
from jaxtyping import Bool, Float
from torch import Tensor

Affine = Float[Tensor, "batch 2 3"]
Points = Float[Tensor, "batch point 2"]


def transform(affine: Affine, points: Points) -> Points:
    return (affine[:, None, :, :2] * points[:, :, None]).sum(-1) + affine[:, None, :, 2]


def invert(affine: Affine) -> Affine:
    a, b, x, c, d, y = affine.flatten(1).unbind(1)
    rows = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], 1)
    return (rows / (a * d - b * c)[:, None]).unflatten(1, (2, 3))


def centres(side: int, device: torch.device) -> Float[Tensor, " side"]:
    return (torch.arange(side, device=device) * 2 + 1) / side - 1


def grid(side: int, device: torch.device) -> Float[Tensor, "cell 2"]:
    """The centres of a square grid's cells, row by row."""
    steps = centres(side, device)
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).flatten(0, 1)


def inside(points: Points) -> Bool[Tensor, "batch point"]:
    return points.abs().amax(-1) <= 1


def sample(
    maps: Float[Tensor, "batch patch channel"], points: Points
) -> Float[Tensor, "batch point channel"]:
    """Read maps bilinearly at points. Unlike grid_sample's, this gradient is deterministic."""
    side = math.isqrt(maps.shape[1])
    steps = centres(side, maps.device)
    limit = 1 - 1 / side
    weights = (1 - (points.clamp(-limit, limit)[..., None] - steps).abs() * side / 2).clamp_min(0)
    across, down = weights.unbind(2)
    rows = (down @ maps.unflatten(1, (side, side)).flatten(2)).unflatten(2, (side, -1))
    return (rows * across[..., None]).sum(2)


def warp(
    maps: Float[Tensor, "batch patch channel"], source: Affine, target: Affine
) -> tuple[Float[Tensor, "batch patch channel"], Bool[Tensor, "batch patch"]]:
    """Move maps from the source view's grid to the target's, and say where both see the photo."""
    in_photo = transform(target, grid(math.isqrt(maps.shape[1]), maps.device)[None])
    in_source = transform(invert(source), in_photo)
    return sample(maps, in_source), inside(in_source) & inside(in_photo)
