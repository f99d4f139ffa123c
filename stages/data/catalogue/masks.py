"""A photo's masks, as small PNG files that span the upright photo."""

import io

import numpy as np
from PIL import Image

from stages.data.datasets.model import OBJECT, Mask, Photo
from stages.images.decode import SIDEWAYS, Decoded, upright

MASK_KINDS = ("mask", "part_mask")
PUBLISHED_SIDE = 256  # The published sets outline one large object.
OWN_SIDE = 1024


def masks_of(photo: Photo) -> dict[str, Mask]:
    if photo.annotations is None:
        return {}
    return {kind: mask for kind in MASK_KINDS if (mask := getattr(photo.annotations, kind))}


def published_mask(mask: Mask) -> bytes:
    image = Image.fromarray(mask.values().astype(np.uint8))
    image.thumbnail((PUBLISHED_SIDE, PUBLISHED_SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    return _png(image)


def own_mask(mask: Mask, photo: Decoded) -> bytes:
    """Raises ValueError if the mask cannot be laid over the photo."""
    image = Image.fromarray(mask.values().astype(np.uint8))
    size = photo.width, photo.height
    if not _has_shape(image.size, size):
        if photo.orientation not in SIDEWAYS or not _has_shape(image.size[::-1], size):
            raise ValueError(
                f"it is {image.width}x{image.height}, which is not the shape of the photo's "
                f"{photo.width}x{photo.height}"
            )
        image = upright(image, photo.orientation)  # It was drawn on the pixels as they are stored.
    return _png(_shrunk(image))


def is_placed_by_guess(width: int, height: int, orientation: int) -> bool:
    """Whether a photo is turned in a way that its mask's shape does not show."""
    return orientation != 1 and (
        orientation not in SIDEWAYS or _has_shape((height, width), (width, height))
    )


def _has_shape(size: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether one size is the other scaled, give or take a pixel of rounding in each."""
    (width, height), (other_width, other_height) = size, other
    return abs(width * other_height - height * other_width) <= max(*size, *other)


def _shrunk(image: Image.Image) -> Image.Image:
    """A new pixel is object if any that it covers is, so that no finding vanishes."""
    if max(image.size) <= OWN_SIDE:
        return image
    is_object = np.asarray(image) == OBJECT
    image.thumbnail((OWN_SIDE, OWN_SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    for axis, n_new in enumerate((image.height, image.width)):
        starts = np.arange(n_new) * is_object.shape[axis] // n_new
        is_object = np.logical_or.reduceat(is_object, starts, axis)
    return Image.fromarray(np.where(is_object, np.uint8(OBJECT), np.asarray(image)))


def _png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
