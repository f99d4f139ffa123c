"""Affine maps from a view to its photo, and moving things between views.

Coordinates are (x, y), and run from -1 to 1 between the outer edges of a view or an upright photo.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional as F

Affine = Float[Tensor, "batch 2 3"]
Points = Float[Tensor, "batch point 2"]


class Grid(NamedTuple):
    """How a view's patches are laid out. Tensors list them row by row."""

    rows: int
    columns: int

    @property
    def n_patches(self) -> int:
        return self.rows * self.columns

    def centres(self, device: torch.device | None = None) -> Float[Tensor, "patch 2"]:
        steps = centres(self.columns, device), centres(self.rows, device)
        return torch.stack(torch.meshgrid(*steps, indexing="xy"), -1).flatten(0, 1)

    def blur(
        self, values: Float[Tensor, "*batch patch"], side: int
    ) -> Float[Tensor, "*batch patch"]:
        """The mean over each patch's square neighbourhood."""
        laid_out = values.reshape(-1, 1, *self)
        return F.avg_pool2d(laid_out, side, 1, side // 2, count_include_pad=False).view(
            values.shape
        )

    def finer(self, factor: int) -> "Grid":
        return Grid(self.rows * factor, self.columns * factor)


def transform(affine: Affine, points: Points) -> Points:
    """With the points along the last axis, where operations are vectorised."""
    across, down, shift = affine.split(1, -1)
    return (across * points[:, None, :, 0] + down * points[:, None, :, 1] + shift).mT


def invert(affine: Affine) -> Affine:
    a, b, x, c, d, y = affine.flatten(1).unbind(1)
    rows = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], 1)
    return (rows / (a * d - b * c)[:, None]).unflatten(1, (2, 3))


def centres(side: int, device: torch.device | None = None) -> Float[Tensor, " side"]:
    return (torch.arange(side, device=device) * 2 + 1) / side - 1


def inside(points: Points) -> Bool[Tensor, "batch point"]:
    return points.abs().amax(-1) <= 1


def sample(
    maps: Float[Tensor, "batch patch channel"], grid: Grid, points: Points
) -> Float[Tensor, "batch point channel"]:
    """Read maps bilinearly at points. Unlike grid_sample's, this gradient is deterministic."""

    def weights(places: Tensor, side: int) -> Tensor:
        offsets = places.clamp(1 / side - 1, 1 - 1 / side)[..., None] - centres(side, maps.device)
        return (1 - offsets.abs() * side / 2).clamp_min(0)

    across, down = weights(points[..., 0], grid.columns), weights(points[..., 1], grid.rows)
    rows = (down @ maps.unflatten(1, grid).flatten(2)).unflatten(2, (grid.columns, -1))
    return (rows * across[..., None]).sum(2)


def warp(
    maps: Float[Tensor, "batch patch channel"], grid: Grid, source: Affine, target: Affine
) -> tuple[Float[Tensor, "batch patch channel"], Bool[Tensor, "batch patch"]]:
    """Move maps from the source view's grid to the target's, and say where both see the photo."""
    in_photo = transform(target, grid.centres(maps.device)[None])
    in_source = transform(invert(source), in_photo)
    return sample(maps, grid, in_source), inside(in_source) & inside(in_photo)


def over_photo(
    values: Float[Tensor, "batch patch"], grid: Grid, affine: Affine, fine: Grid
) -> Float[Tensor, "batch row column"]:
    """Read views' maps on a grid that spans their whole photos. What a view left out is 0."""
    points = transform(invert(affine), fine.centres(values.device)[None])
    laid_out = values.unflatten(1, grid)[:, None]
    found = F.grid_sample(laid_out, points[:, None], "bilinear", "border", False)
    return (found[:, 0, 0] * inside(points)).unflatten(1, fine)
