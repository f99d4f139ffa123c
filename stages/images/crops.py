"""Resize a crop of each photo: by Pillow on the host, or in the same way by tensors on a device."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from stages.images.encoding import Size
from stages.images.geometry import centres

BICUBIC = Image.Resampling.BICUBIC
PIXELS_AT_ONCE = 2**25
MAX_PADDING = 4  # The most that a canvas may take, as a multiple of its photos' own pixels.


def crop_image(
    size: Size, photo: Image.Image, crop: Float[np.ndarray, "2 3"]
) -> UInt8[Tensor, "3 height width"]:
    extent, centre = crop.diagonal(), crop[:, 2]
    corners = (1 + centre + np.outer([-1, 1], abs(extent))).clip(0, 2) * photo.size / 2
    (left, top), (right, bottom) = corners.tolist()
    # Across, and then down. Given both at once, Pillow would choose, and round differently.
    narrow = photo.resize((size.width, photo.height), BICUBIC, (left, 0, right, photo.height))
    view = narrow.resize(size, BICUBIC, (0, top, size.width, bottom))
    if extent[0] < 0:
        view = view.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return torch.from_numpy(np.array(view.split()))


def sharing_a_canvas(shapes: Sequence[Sequence[int]]) -> Iterator[slice]:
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


def crop_canvas(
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
