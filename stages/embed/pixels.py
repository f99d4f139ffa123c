"""Cut views from a batch of photos of any shapes, on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from stages.embed.decode import decode
from stages.embed.geometry import centres
from stages.embed.views import ViewPlan

WORKING_SCALE = 512 / 224  # Photos are first reduced to this many views a side.
PIXELS_AT_ONCE = 2**25
LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Picture:
    pixels: UInt8[Tensor, "3 height width"]
    size: tuple[int, int]  # The upright photo's width and height, before any reduction.

    @classmethod
    def load(cls, source: bytes | Path | Image.Image, view_size: int) -> Self:
        decoded = decode(source, working_side(view_size))
        pixels = torch.from_numpy(np.array(decoded.image)).permute(2, 0, 1)
        return cls(pixels, (decoded.width, decoded.height))


def working_side(view_size: int) -> int:
    return round(view_size * WORKING_SCALE)


class PhotoBatch:
    """Photos padded to one shape. Resampling never reads the padding."""

    def __init__(self, pictures: Sequence[Picture], device: torch.device) -> None:
        self.sizes = np.array([picture.size for picture in pictures])
        shapes = np.array([picture.pixels.shape[1:] for picture in pictures])
        self._canvas = torch.zeros(
            len(pictures), 3, *shapes.max(0), dtype=torch.uint8, device=device
        )
        for canvas, picture, (height, width) in zip(self._canvas, pictures, shapes, strict=True):
            canvas[:, :height, :width].copy_(picture.pixels, non_blocking=True)
        self._heights, self._widths = self._tensor(shapes).unbind(1)

    def render(
        self, plan: ViewPlan, size: int, fill: Float[Tensor, "3 1 1"]
    ) -> Float[Tensor, "batch 3 size size"]:
        """Make a view, in RGB from 0 to 1. Whatever lies outside the photo is `fill`."""
        pixels = self._crop(self._tensor(plan.crop), size)
        if plan.colour is not None:
            pixels = _recolour(pixels, self._tensor(plan.colour))
        if plan.turn is not None:
            points = F.affine_grid(self._tensor(plan.turn), list(pixels.shape), align_corners=False)
            pixels = F.grid_sample(pixels - fill, points, align_corners=False) + fill
        return pixels

    def _crop(
        self, crop: Float[Tensor, "batch 2 3"], size: int
    ) -> Float[Tensor, "batch 3 size size"]:
        """Antialiased bicubic resampling, as one matrix product along each axis."""
        height, width = self._canvas.shape[2:]
        across = _bicubic(crop[:, 0, 0], crop[:, 0, 2], self._widths, width, size)
        down = _bicubic(crop[:, 1, 1], crop[:, 1, 2], self._heights, height, size) / 255
        n_photos = max(1, PIXELS_AT_ONCE // (height * width))
        pieces = []
        for photos, x, y in zip(
            *(t.split(n_photos) for t in (self._canvas, across, down)), strict=True
        ):
            narrow = photos.flatten(1, 2).float() @ x.mT
            pieces.append(y[:, None] @ narrow.unflatten(1, (3, height)))
        return torch.cat(pieces).clamp_(0, 1)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.astype(np.float32)).to(
            self._canvas.device, non_blocking=True
        )


def _bicubic(
    scale: Float[Tensor, " batch"],
    shift: Float[Tensor, " batch"],
    length: Float[Tensor, " batch"],
    padded: int,
    size: int,
) -> Float[Tensor, "batch size padded"]:
    """Each source pixel's weight in each of a view's pixels, along one axis, as in Pillow."""
    scale, shift, length = (values[:, None, None] for values in (scale, shift, length))
    targets = (centres(size, scale.device)[:, None] * scale + shift + 1) * length / 2
    sources = torch.arange(padded, device=scale.device) + 0.5
    x = (sources - targets).div_((scale.abs() * length / size).clamp_min(1)).abs_().clamp_(max=2)
    near, far = (1 - x).clamp_(min=0), 2 - x
    weights = far.square().mul_(1 - x).add_(near.square().mul_(4 * x - 2)).mul_(sources < length)
    return weights.div_(weights.sum(-1, keepdim=True))


def _recolour(
    pixels: Float[Tensor, "batch 3 size size"], colour: Float[Tensor, "batch 3 4"]
) -> Float[Tensor, "batch 3 size size"]:
    flat = pixels.flatten(2)
    grey = sum(weight * mean for weight, mean in zip(LUMA, flat.mean(2).unbind(1), strict=True))
    offset = colour[..., 3:] * torch.as_tensor(grey)[:, None, None]
    return torch.baddbmm(offset, colour[..., :3], flat).clamp_(0, 1).view_as(pixels)
