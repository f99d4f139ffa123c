"""Decode a photo with the detail that its views need, and little more."""

from dataclasses import replace

from PIL import Image

from stages.images.decode import Decoded, Source, decode
from stages.images.encoding import Encoding, Size
from stages.images.ignore import hide
from stages.images.jpeg import plain_size
from stages.images.views import MIN_AREA, WIDEST_ASPECT

WORKING_SCALE = 512 / 224  # Photos are first reduced to this multiple of the view's size.
TILED_SCALE = (WIDEST_ASPECT / MIN_AREA) ** 0.5  # Just enough for the narrowest random crop.
MAX_STRETCH = 16  # A thin photo's long side is at most this multiple of the working size.


def working_copy(source: Source, encoding: Encoding) -> Decoded:
    decoded = decode(source, max(working_size(encoding)), encoding.decoding)
    if encoding.ignore:
        decoded = replace(decoded, image=hide(decoded.image, encoding.ignore))
    if (size := _kept_size(decoded.image.size, encoding)) == decoded.image.size:
        return decoded
    return replace(decoded, image=decoded.image.resize(size, Image.Resampling.BICUBIC))


def size_if_ready(data: bytes, encoding: Encoding) -> tuple[int, int] | None:
    """The size of a JPEG that any decoder would turn straight into its working copy."""
    size = None if encoding.ignore or encoding.decoding.selection else plain_size(data)
    return size if size and _kept_size(size, encoding) == size else None


def working_size(encoding: Encoding) -> Size:
    """How many pixels a photo needs on each axis for any of its views."""
    scale = TILED_SCALE if encoding.tile else WORKING_SCALE
    return Size(*(round(side * scale) for side in encoding.size))


def _kept_size(size: tuple[int, int], encoding: Encoding) -> tuple[int, int]:
    """Reduce a picture until one axis has no pixels to spare."""
    sides = list(zip(size, working_size(encoding), strict=True))
    scale = min(1, max(needed / side for side, needed in sides))
    width, height = (min(round(side * scale), MAX_STRETCH * needed) for side, needed in sides)
    return width, height
