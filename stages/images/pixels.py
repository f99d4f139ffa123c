"""Cut views from a batch of photos of any shapes, on the device."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from stages.devices import upload
from stages.images.decode import Decoded, Source
from stages.images.encoding import Encoding, Size
from stages.images.geometry import centres
from stages.images.views import ViewPlan
from stages.images.working import working_copy

PIXELS_AT_ONCE = 2**25
MAX_PADDING = 4  # The most that a canvas may take, as a multiple of its photos' own pixels.
LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Picture:
    pixels: UInt8[Tensor, "3 height width"]
    size: tuple[int, int]  # The upright photo's width and height, before any reduction.

    @classmethod
    def load(cls, source: Source, encoding: Encoding) -> Self:
        return cls.of(working_copy(source, encoding))

    @classmethod
    def of(cls, decoded: Decoded) -> Self:
        pixels = torch.from_numpy(np.array(decoded.image)).permute(2, 0, 1)
        return cls(pixels, (decoded.width, decoded.height))


@dataclass(frozen=True)
class Packed:
    """Photos' RGB bytes, end to end: one copy takes them all to a device."""

    data: UInt8[Tensor, " byte"]  # With a row to spare at the end.
    shapes: Int[np.ndarray, "batch 2"]  # The width and height of each photo's pixels.
    sizes: Int[np.ndarray, "batch 2"]  # As in `Picture`.
    edges: Int[np.ndarray, " batch+1"]  # Where each photo's bytes start, and the last one's end.

    @classmethod
    def empty(cls, shapes: ArrayLike, sizes: ArrayLike, device: torch.device) -> Self:
        """On the host, in the memory that suits `device`."""
        shapes = np.array(shapes, np.int64)
        edges = np.append(0, 3 * shapes.prod(1).cumsum())
        n_bytes = int(edges[-1] + 3 * shapes[:, 0].max())
        data = torch.empty(n_bytes, dtype=torch.uint8, pin_memory=device.type == "cuda")
        return cls(data, shapes, np.array(sizes), edges)

    @classmethod
    def of(cls, pictures: Sequence[Picture], device: torch.device) -> Self:
        shapes = [picture.pixels.shape[:0:-1] for picture in pictures]
        packed = cls.empty(shapes, [picture.size for picture in pictures], device)
        flat = [picture.pixels.numpy().transpose(1, 2, 0).ravel() for picture in pictures]
        np.concatenate(flat, out=packed.data.numpy()[: packed.edges[-1]])
        return packed

    def padded(self, rows: slice) -> UInt8[Tensor, "batch height width 3"]:
        """Some of the photos, each filled out to the largest by whatever bytes lie near."""
        widths, heights = self.shapes[rows].T[..., None]
        width, height = int(widths.max()), int(heights.max())
        if (widths == width).all() and (heights == height).all():
            return self.data[self.edges[rows.start] : self.edges[rows.stop]].view(
                -1, height, width, 3
            )
        lines = np.arange(height).clip(max=heights - 1)
        starts = torch.from_numpy(self.edges[rows, None] + 3 * widths * lines)
        windows = self.data.unfold(0, 3 * width, 1)  # A line that starts at each byte.
        return windows[starts.to(self.data.device, non_blocking=True)].unflatten(2, (width, 3))


class PhotoBatch:
    """Photos on the device, padded to a few shapes. Resampling gives the padding no weight."""

    def __init__(self, photos: Packed | Sequence[Picture], device: torch.device) -> None:
        packed = photos if isinstance(photos, Packed) else Packed.of(photos, device)
        self.sizes, self._device = packed.sizes, device
        self._lengths = self._tensor(packed.shapes)
        if device.type == "cuda":  # It pads them far faster than the host could.
            packed = replace(packed, data=upload(packed.data, device))
        runs = _sharing_a_canvas(packed.shapes.tolist())
        self._canvases = [(rows, packed.padded(rows).to(device)) for rows in runs]

    def render(
        self, plan: ViewPlan, size: Size, fill: Float[Tensor, "3 1 1"]
    ) -> Float[Tensor, "batch 3 height width"]:
        """Make a view, in RGB from 0 to 1. Whatever lies outside the photo is `fill`."""
        crop = self._tensor(plan.crop)
        pieces = [_crop(size, photos, crop[at], self._lengths[at]) for at, photos in self._canvases]
        pixels = torch.cat(pieces).div_(255)
        if plan.colour is not None:
            pixels = _recolour(pixels, self._tensor(plan.colour))
        if plan.turn is not None:
            points = F.affine_grid(self._tensor(plan.turn), list(pixels.shape), align_corners=False)
            pixels = F.grid_sample(pixels - fill, points, align_corners=False) + fill
        return pixels

    def _tensor(self, values: np.ndarray) -> Tensor:
        on_host = torch.from_numpy(np.ascontiguousarray(values, np.float32))
        return on_host.to(self._device, non_blocking=self._device.type == "cuda")


def _sharing_a_canvas(shapes: Sequence[Sequence[int]]) -> Iterator[slice]:
    """Split photos into runs that can be padded to one shape without taking much memory."""
    start = widest = tallest = n_pixels = 0
    for row, (width, height) in enumerate(shapes):
        padded = (row + 1 - start) * max(widest, width) * max(tallest, height)
        if row > start and padded > min(PIXELS_AT_ONCE, MAX_PADDING * (n_pixels + width * height)):
            yield slice(start, row)
            start, widest, tallest, n_pixels = row, 0, 0, 0
        widest, tallest = max(widest, width), max(tallest, height)
        n_pixels += width * height
    yield slice(start, len(shapes))


def _crop(
    size: Size,
    photos: UInt8[Tensor, "batch height width 3"],
    crop: Float[Tensor, "batch 2 3"],
    lengths: Float[Tensor, "batch 2"],
) -> Float[Tensor, "batch 3 height width"]:
    columns = photos.transpose(1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    narrow = _resample(columns, crop[:, 0, 0], crop[:, 0, 2], lengths[:, 0], size.width)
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
