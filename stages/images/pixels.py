"""Cut views from a batch of photos of any shapes, on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from stages.devices import upload
from stages.images.crops import crop_canvas, crop_image, sharing_a_canvas
from stages.images.decode import Decoded, Source
from stages.images.encoding import Encoding, Size
from stages.images.views import ViewPlan
from stages.images.working import working_copy

CROPPED_BY_PILLOW = ("cpu",)  # There it is several times as fast as tensors are.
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

    def images(self) -> list[Image.Image]:
        data, shapes = self.data.numpy(), self.shapes.tolist()
        starts = zip(shapes, self.edges[:-1], strict=True)
        return [Image.frombytes("RGB", shape, data[start:].data) for shape, start in starts]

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
    """A GPU holds the photos padded to a few shapes. Resampling gives the padding no weight."""

    def __init__(self, photos: Packed | Sequence[Picture], device: torch.device) -> None:
        packed = photos if isinstance(photos, Packed) else Packed.of(photos, device)
        self.sizes, self._device = packed.sizes, device
        self._images = packed.images() if device.type in CROPPED_BY_PILLOW else []
        if self._images:
            return
        self._lengths = self._tensor(packed.shapes)
        if device.type == "cuda":  # It pads them far faster than the host could.
            packed = replace(packed, data=upload(packed.data, device))
        runs = sharing_a_canvas(packed.shapes.tolist())
        self._canvases = [(rows, packed.padded(rows).to(device)) for rows in runs]

    def render(
        self, plan: ViewPlan, size: Size, fill: Float[Tensor, "3 1 1"]
    ) -> Float[Tensor, "batch 3 height width"]:
        """Make a view, in RGB from 0 to 1. Whatever lies outside the photo is `fill`."""
        pixels = self._cropped(plan.crop, size).div_(255)
        if plan.colour is not None:
            pixels = _recolour(pixels, self._tensor(plan.colour))
        if plan.turn is not None:
            points = F.affine_grid(self._tensor(plan.turn), list(pixels.shape), align_corners=False)
            pixels = F.grid_sample(pixels - fill, points, align_corners=False) + fill
        return pixels

    def _cropped(
        self, crops: Float[np.ndarray, "batch 2 3"], size: Size
    ) -> Float[Tensor, "batch 3 height width"]:
        if self._images:
            return torch.stack(list(map(partial(crop_image, size), self._images, crops))).float()
        crop, lengths = self._tensor(crops), self._lengths
        return torch.cat([crop_canvas(size, c, crop[at], lengths[at]) for at, c in self._canvases])

    def _tensor(self, values: np.ndarray) -> Tensor:
        on_host = torch.from_numpy(np.ascontiguousarray(values, np.float32))
        return on_host.to(self._device, non_blocking=self._device.type == "cuda")


def _recolour(
    pixels: Float[Tensor, "batch 3 height width"], colour: Float[Tensor, "batch 3 4"]
) -> Float[Tensor, "batch 3 height width"]:
    flat = pixels.flatten(2)
    grey = sum(weight * mean for weight, mean in zip(LUMA, flat.mean(2).unbind(1), strict=True))
    offset = colour[..., 3:] * torch.as_tensor(grey)[:, None, None]
    return torch.baddbmm(offset, colour[..., :3], flat).clamp_(0, 1).view_as(pixels)
