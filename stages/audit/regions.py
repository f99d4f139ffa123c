"""The regions that an audit keeps or removes, as sets of patches."""

import io

import numpy as np
import torch
from jaxtyping import Bool
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from stages.data.truth import Truth
from stages.images.geometry import Affine, Grid, transform

CORNER_SHARE = 0.25  # Of the view's side.
POINTS_PER_PATCH = 4  # Along each side, where an annotation is looked up.

Regions = Bool[Tensor, "batch patch"]


def random_like(regions: Regions, grid: Grid, generator: torch.Generator) -> Regions:
    """For each region, one piece of just the same area: the patches nearest to a random point."""
    points = 2 * torch.rand(len(regions), 1, 2, generator=generator) - 1
    distances = (grid.centres() - points).norm(dim=-1)
    return distances.argsort().argsort() < regions.sum(1, keepdim=True)


def corners(grid: Grid) -> Bool[Tensor, " patch"]:
    return grid.centres().abs().amin(-1) >= 1 - 2 * CORNER_SHARE


def middle(grid: Grid) -> Bool[Tensor, " patch"]:
    return grid.centres().abs().amax(-1) <= 1 - 2 * CORNER_SHARE


def objects(truth: Truth, ids: np.ndarray, affine: Affine, grid: Grid) -> Regions:
    """The patches that touch each image's mask, or else its box."""
    fine = grid.finer(POINTS_PER_PATCH)
    points = transform(affine, fine.centres()[None])
    covered = torch.zeros(len(ids), fine.n_patches)
    at, boxes = truth.points("box", ids)
    if at:
        covered[at] = ((points[at] >= boxes[:, :1]) & (points[at] <= boxes[:, 1:])).all(-1).float()
    for kind in ("part_mask", "mask"):
        for row, png in zip(*truth.get(kind, ids), strict=True):
            mask = torch.tensor(np.array(Image.open(io.BytesIO(png))) > 0).float()[None, None]
            covered[row] = F.grid_sample(mask, points[row, None, None], "nearest", "border", False)
    return F.max_pool2d(covered.view(-1, *fine), POINTS_PER_PATCH).flatten(1) > 0
