"""The regions that an audit keeps or removes, as sets of patches."""

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from stages.data.truth import Truth
from stages.images.geometry import Affine, Grid

CORNER_SHARE = 0.25  # Of the view's side.

Regions = Bool[Tensor, "batch patch"]


def random_like(regions: Regions, grid: Grid, generator: torch.Generator) -> Regions:
    """For each region, one piece of just the same area: the patches nearest to a random point."""
    points = 2 * torch.rand(len(regions), 1, 2, generator=generator) - 1
    distances = (grid.centres() - points).norm(dim=-1)
    return distances.argsort().argsort() < regions.sum(1, keepdim=True)


def corners(grid: Grid) -> Bool[Tensor, " patch"]:
    return grid.centres().abs().amin(-1) >= 1 - 2 * CORNER_SHARE


def edges(grid: Grid) -> Bool[Tensor, " patch"]:
    """A band around the view, half as deep as a corner."""
    return grid.centres().abs().amax(-1) >= 1 - CORNER_SHARE


def middle(grid: Grid) -> Bool[Tensor, " patch"]:
    return grid.centres().abs().amax(-1) <= 1 - 2 * CORNER_SHARE


def widened(regions: Regions, grid: Grid) -> Regions:
    """With a margin of one patch."""
    return grid.blur(regions.float(), 3) > 0


def objects(truth: Truth, ids: np.ndarray, affine: Affine, grid: Grid) -> Regions:
    """The patches that touch each image's mask, or else its box."""
    covered = torch.zeros(len(ids), grid.n_patches, dtype=torch.bool)
    for at, shares in truth.regions(ids, affine, grid).items():
        covered[at] = shares != 0
    return covered
