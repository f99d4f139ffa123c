"""Cut views from a batch of photos of any shapes, on the device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor
from torch.nn import functional as F

from stages.images.decode import Source, decode_for
from stages.images.encoding import Encoding, Size
from stages.images.geometry import Grid, centres
from stages.images.views import ViewPlan

WORKING_SCALE = 512 / 224  # Photos are first reduced to this many views a side.
PIXELS_AT_ONCE = 2**25
LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Picture:
    pixels: UInt8[Tensor, "3 height width"]
    size: tuple[int, int]  # The upright photo's width and height, before any reduction.

    @classmethod
    def load(cls, source: Source, encoding: Encoding) -> Self:
        decoded = decode_for(source, encoding, working_side(encoding.size))
        pixels = torch.from_numpy(np.array(decoded.image)).permute(2, 0, 1)
        return cls(pixels, (decoded.width, decoded.height))


def working_side(view: Size) -> int:
    return round(min(view) * WORKING_SCALE)


class PhotoBatch:
    """Photos padded to one shape. Resampling never reads the padding."""

    def __init__(self, pictures: Sequence[Picture], device: torch.device) -> None:
        self.sizes = np.array([picture.size for picture in pictures])
        shapes = np.array([picture.pixels.shape[:0:-1] for picture in pictures])
        self._canvas = torch.zeros(len(shapes), *shapes.max(0), 3, dtype=torch.uint8, device=device)
        for canvas, picture, (width, height) in zip(self._canvas, pictures, shapes, strict=True):
            canvas[:width, :height].copy_(picture.pixels.permute(2, 1, 0), non_blocking=True)
        self._lengths = self._tensor(shapes)

    def render(
        self, plan: ViewPlan, size: Size, fill: Float[Tensor, "3 1 1"]
    ) -> Float[Tensor, "batch 3 height width"]:
        """Make a view, in RGB from 0 to 1. Whatever lies outside the photo is `fill`."""
        n_photos = max(1, PIXELS_AT_ONCE // self._canvas[0, ..., 0].numel())
        columns = (self._canvas, self._tensor(plan.crop), self._lengths)
        pieces = zip(*(column.split(n_photos) for column in columns), strict=True)
        pixels = torch.cat([_crop(size, *piece) for piece in pieces]).div_(255)
        if plan.colour is not None:
            pixels = _recolour(pixels, self._tensor(plan.colour))
        if plan.turn is not None:
            points = F.affine_grid(self._tensor(plan.turn), list(pixels.shape), align_corners=False)
            pixels = F.grid_sample(pixels - fill, points, align_corners=False) + fill
        return pixels

    def _tensor(self, values: np.ndarray) -> Tensor:
        on_host = torch.from_numpy(np.ascontiguousarray(values, np.float32))
        return on_host.to(self._canvas.device, non_blocking=self._canvas.is_cuda)


def _crop(
    size: Size,
    photos: UInt8[Tensor, "batch width height 3"],
    crop: Float[Tensor, "batch 2 3"],
    lengths: Float[Tensor, "batch 2"],
) -> Float[Tensor, "batch 3 height width"]:
    narrow = _resample(photos.float(), crop[:, 0, 0], crop[:, 0, 2], lengths[:, 0], size.width)
    view = _resample(
        narrow.transpose(1, 2), crop[:, 1, 1], crop[:, 1, 2], lengths[:, 1], size.height
    )
    return view.permute(0, 3, 1, 2).contiguous()


def _resample(
    lines: Float[Tensor, "batch line other 3"],
    scale: Float[Tensor, " batch"],
    shift: Float[Tensor, " batch"],
    length: Float[Tensor, " batch"],
    size: int,
) -> Float[Tensor, "batch size other 3"]:
    """Antialiased bicubic, as in Pillow. Each new line is a weighted bag of a few old ones.

    Pillow also rounds after each axis, and in smooth regions a backbone notices that.
    """
    n_photos, n_lines = lines.shape[:2]
    reach = math.ceil(2 * max(1, n_lines / size))
    scale, shift, length = (values[:, None, None] for values in (scale, shift, length))
    targets = (centres(size, lines.device)[:, None] * scale + shift + 1) * length / 2 - 0.5
    sources = targets.floor() + torch.arange(1 - reach, 1 + reach, device=lines.device)
    x = ((sources - targets) / (scale.abs() * length / size).clamp_min(1)).abs().clamp_max(2)
    weights = torch.where(x < 1, (3 * x - 5) * x**2 + 2, (2 - x) ** 2 * (1 - x))
    weights = weights * ((sources >= 0) & (sources < length))
    weights = weights / weights.cumsum(-1)[..., -1:]  # Unlike a sum, unmoved by the batch's reach.
    first = n_lines * torch.arange(n_photos, device=lines.device)[:, None, None]
    mixed = F.embedding_bag(
        (first + sources.clamp(0, n_lines - 1).long()).flatten(0, 1),
        lines.reshape(n_photos * n_lines, -1),
        per_sample_weights=weights.flatten(0, 1),
        mode="sum",
    )
    return mixed.round_().clamp_(0, 255).view(n_photos, size, *lines.shape[2:])


def _recolour(
    pixels: Float[Tensor, "batch 3 height width"], colour: Float[Tensor, "batch 3 4"]
) -> Float[Tensor, "batch 3 height width"]:
    flat = pixels.flatten(2)
    grey = sum(weight * mean for weight, mean in zip(LUMA, flat.mean(2).unbind(1), strict=True))
    offset = colour[..., 3:] * torch.as_tensor(grey)[:, None, None]
    return torch.baddbmm(offset, colour[..., :3], flat).clamp_(0, 1).view_as(pixels)


def keep_patches(
    pixels: Float[Tensor, "batch 3 height width"],
    kept: Bool[Tensor, "batch patch"],
    grid: Grid,
    fill: Float[Tensor, "3 1 1"],
) -> Float[Tensor, "batch 3 height width"]:
    """Set every other patch's pixels to `fill`."""
    mask = F.interpolate(kept.view(-1, 1, *grid).float(), pixels.shape[2:])
    return torch.where(mask > 0, pixels, fill)
