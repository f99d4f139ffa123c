"""Cut views from a batch of photos of any shapes."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from stages.images.decode import Decoded, Source
from stages.images.encoding import Encoding, Size
from stages.images.views import ViewPlan
from stages.images.working import working_copy

BICUBIC = Image.Resampling.BICUBIC
LUMA = (0.299, 0.587, 0.114)

Crops = Float[np.ndarray, "batch 2 3"]
Cropped = UInt8[Tensor, "batch 3 height width"]


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    size: tuple[int, int]  # The upright photo's width and height, before any reduction.

    @classmethod
    def load(cls, source: Source, encoding: Encoding) -> Self:
        return cls.of(working_copy(source, encoding))

    @classmethod
    def of(cls, decoded: Decoded) -> Self:
        return cls(decoded.image, (decoded.width, decoded.height))


class PhotoBatch:
    """Whatever holds the photos crops them, and the device does the rest."""

    def __init__(self, sizes: Int[np.ndarray, "batch 2"], device: torch.device) -> None:
        self.sizes, self._device = sizes, device  # As in `Picture`.

    def render(
        self, plan: ViewPlan, size: Size, fill: Float[Tensor, "3 1 1"]
    ) -> Float[Tensor, "batch 3 height width"]:
        """Make a view, in RGB from 0 to 1. Whatever lies outside the photo is `fill`."""
        pixels = self._cropped(plan.crop, size) / 255
        if plan.colour is not None:
            pixels = _recolour(pixels, self._tensor(plan.colour))
        if plan.turn is not None:
            points = F.affine_grid(self._tensor(plan.turn), list(pixels.shape), align_corners=False)
            pixels = F.grid_sample(pixels - fill, points, align_corners=False) + fill
        return pixels

    def _cropped(self, crops: Crops, size: Size) -> Cropped:
        raise NotImplementedError

    def _tensor(self, values: np.ndarray, dtype: type = np.float32) -> Tensor:
        on_host = torch.from_numpy(np.ascontiguousarray(values, dtype))
        return on_host.to(self._device, non_blocking=self._device.type == "cuda")


class PillowBatch(PhotoBatch):
    def __init__(
        self, pictures: Sequence[Picture], device: torch.device, pool: Executor | None = None
    ) -> None:
        """A `pool` of threads shares the cropping."""
        super().__init__(np.array([picture.size for picture in pictures]), device)
        self._images, self._map = [each.image for each in pictures], pool.map if pool else map

    def _cropped(self, crops: Crops, size: Size) -> Cropped:
        views = list(self._map(partial(_crop, size), self._images, crops))
        return self._tensor(np.stack(views), np.uint8)


def _crop(
    size: Size, photo: Image.Image, crop: Float[np.ndarray, "2 3"]
) -> UInt8[np.ndarray, "3 height width"]:
    extent, centre = crop.diagonal(), crop[:, 2]
    corners = (1 + centre + np.outer([-1, 1], abs(extent))).clip(0, 2) * photo.size / 2
    (left, top), (right, bottom) = corners.tolist()
    # Across, and then down. Given both at once, Pillow would choose, and round differently.
    narrow = photo.resize((size.width, photo.height), BICUBIC, (left, 0, right, photo.height))
    view = narrow.resize(size, BICUBIC, (0, top, size.width, bottom))
    if extent[0] < 0:
        view = view.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.array(view.split())


def _recolour(
    pixels: Float[Tensor, "batch 3 height width"], colour: Float[Tensor, "batch 3 4"]
) -> Float[Tensor, "batch 3 height width"]:
    flat = pixels.flatten(2)
    grey = sum(weight * mean for weight, mean in zip(LUMA, flat.mean(2).unbind(1), strict=True))
    offset = colour[..., 3:] * torch.as_tensor(grey)[:, None, None]
    return torch.baddbmm(offset, colour[..., :3], flat).clamp_(0, 1).view_as(pixels)
