"""Cut views from a batch of photos of any shapes."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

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

# The most pixels to resize before a view's first. Further in, as in a very thin photo, resizing
# starts from a nearer pixel, and the view can be up to half of one of its own out of place.
MAX_WASTED = 16_384
LUMA = (0.299, 0.587, 0.114)

Photo = UInt8[Tensor, "1 3 y x"]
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
        pixels = self._cropped(plan.crop, size).float().div_(255)
        if plan.colour is not None:
            pixels = _recolour(pixels, self._tensor(plan.colour))
        if plan.turn is not None:
            points = F.affine_grid(self._tensor(plan.turn), list(pixels.shape), align_corners=False)
            pixels = F.grid_sample(pixels - fill, points, align_corners=False) + fill
        return pixels

    def _cropped(self, crops: Crops, size: Size) -> Cropped:
        raise NotImplementedError

    def _tensor(self, values: np.ndarray, dtype: type = np.float32) -> Tensor:
        return self._sent(torch.from_numpy(np.ascontiguousarray(values, dtype)))

    def _sent(self, on_host: Tensor) -> Tensor:
        return on_host.to(self._device, non_blocking=self._device.type == "cuda")


class CpuBatch(PhotoBatch):
    def __init__(
        self, pictures: Sequence[Picture], device: torch.device, pool: Executor | None = None
    ) -> None:
        """A `pool` of threads shares the cropping."""
        super().__init__(np.array([picture.size for picture in pictures]), device)
        self._map = pool.map if pool else map
        self._photos = list(self._map(_channels_last, pictures))

    def _cropped(self, crops: Crops, size: Size) -> Cropped:
        views = list(self._map(partial(_crop, size), self._photos, crops))
        return self._sent(torch.stack(views))


def _channels_last(picture: Picture) -> Photo:
    return torch.from_numpy(np.array(picture.image)[None]).permute(0, 3, 1, 2)


def _crop(
    size: Size, photo: Photo, crop: Float[np.ndarray, "2 3"]
) -> UInt8[Tensor, "3 height width"]:
    """PyTorch's bicubic for bytes is Pillow's in vector instructions, but it takes no box.

    So the photo is resized from its own corner, and the view is then cut out of that.
    """
    for_axes = zip(size, photo.shape[:1:-1], crop.diagonal(), crop[:, 2], strict=True)
    across, down = (_Axis.of(*each) for each in for_axes)
    piece, shape = photo[..., down.read, across.read], [down.n_made, across.n_made]
    resized = torch.ops.aten._upsample_bicubic2d_aa(piece, shape, False, down.scale, across.scale)
    view = resized[0, :, down.kept, across.kept].contiguous()
    return view.flip(-1) if crop[0, 0] < 0 else view


class _Axis(NamedTuple):
    read: slice  # Of the photo's pixels.
    scale: float
    n_made: int
    kept: slice  # Of those that are made.

    @classmethod
    def of(cls, n_view: int, n_photo: int, extent: float, centre: float) -> Self:
        length, first = abs(extent) * n_photo, (1 + centre - abs(extent)) / 2 * n_photo
        scale = n_view / length
        reach = 2 / min(scale, 1)
        start = max(0, math.floor(first - reach - MAX_WASTED / scale))
        stop = min(n_photo, math.ceil(first + length + reach))
        end = round((first - start) * scale) + n_view
        # PyTorch would skip an axis whose length stays the same, whatever its scale.
        return cls(slice(start, stop), scale, end + (end == stop - start), slice(end - n_view, end))


def _recolour(
    pixels: Float[Tensor, "batch 3 height width"], colour: Float[Tensor, "batch 3 4"]
) -> Float[Tensor, "batch 3 height width"]:
    flat = pixels.flatten(2)
    grey = sum(weight * mean for weight, mean in zip(LUMA, flat.mean(2).unbind(1), strict=True))
    offset = colour[..., 3:] * torch.as_tensor(grey)[:, None, None]
    return torch.baddbmm(offset, colour[..., :3], flat).clamp_(0, 1).view_as(pixels)
