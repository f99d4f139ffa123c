"""Replace some of a view's patches."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional as F

from stages.images.geometry import Grid

Pixels = Float[Tensor, "batch 3 height width"]
Fill = Float[Tensor, "*#batch 3 #height #width"]  # One colour, or other views.


def keep_patches(
    pixels: Pixels, kept: Bool[Tensor, "batch patch"], grid: Grid, fill: Fill
) -> Pixels:
    """Set every other patch's pixels to `fill`."""
    mask = F.interpolate(kept.view(-1, 1, *grid).float(), pixels.shape[2:])
    return torch.where(mask > 0, pixels, fill)


def blend_patches(
    pixels: Pixels, kept: Bool[Tensor, "batch patch"], grid: Grid, fill: Fill
) -> Pixels:
    """As `keep_patches`, with the fill shaded to meet the kept patches without a seam."""
    known = keep_patches(torch.ones_like(pixels), kept, grid, pixels.new_zeros(()))
    shaded = (fill + _spread((pixels - fill) * known, known)).clamp(0, 1)
    return keep_patches(pixels, kept, grid, shaded)


def _spread(weighted: Pixels, known: Pixels) -> Pixels:
    """Fill in what is not known from ever coarser copies of the rest: pull-push interpolation."""
    size = weighted.shape[2:]
    if max(size) == 1:
        return weighted
    window = [min(2, side) for side in size]
    halved, halved_known = (F.avg_pool2d(x, window, ceil_mode=True) for x in (weighted, known))
    gain = 1 / halved_known.clamp_min(0.25)  # One known pixel of the four makes a cell known.
    coarse = _spread(halved * gain, halved_known * gain)
    return weighted + (1 - known) * F.interpolate(coarse, size, mode="bilinear")
