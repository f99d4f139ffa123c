"""Turn a photo file of any common format into an upright 8-bit RGB picture."""

import io
import math
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from cache.errors import PipelineError
from stages.images.encoding import Encoding

Source = bytes | Path | Image.Image

MAX_PIXELS = 500_000_000  # Phones reach 200 megapixels, and pixel-shift cameras 400.
MAX_ASPECT = 4
PIXELS_IN_FLIGHT = 128_000_000
FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "HEIF")

_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = (5, 6, 7, 8)
_END_OF_JPEG = b"\xff\xd9"


class Unreadable(PipelineError):
    """A file that gives no picture. The message is the reason, without the file's name."""


@dataclass(frozen=True)
class Decoded:
    """An upright RGB picture, and the upright size that the photo had before any reduction."""

    image: Image.Image
    width: int
    height: int
    orientation: int  # As EXIF numbers the turn that made it upright.


class _PixelBudget:
    """Makes threads take turns with large photos. A photo above the budget goes alone."""

    def __init__(self, n_pixels: int) -> None:
        self._total = self._free = n_pixels
        self._released = threading.Condition()

    @contextmanager
    def hold(self, n_pixels: int) -> Iterator[None]:
        share = min(n_pixels, self._total)
        with self._released:
            self._released.wait_for(lambda: self._free >= share)
            self._free -= share
        try:
            yield
        finally:
            with self._released:
                self._free += share
                self._released.notify_all()


_budget = _PixelBudget(PIXELS_IN_FLIGHT)


def decode(source: bytes | Path | Image.Image, short_side: int | None = None) -> Decoded:
    """Decode a photo by its content, reduced to `short_side` if it is larger than that."""
    with _as_unreadable():
        if isinstance(source, Image.Image):
            return _render(source, source.size, short_side)
        with _open(source) as image:
            size = image.size
            if isinstance(image, JpegImageFile):
                image.draft(None, _reduced(size, short_side))
            return _render(image, size, short_side)


def decode_for(source: Source, encoding: Encoding, short_side: int) -> Decoded:
    """Decode a photo as a cache or a model with this encoding sees it."""
    return decode(source, short_side)


def is_plain_jpeg(data: bytes, short_side: int) -> bool:
    """Whether a bare JPEG decoder gives the same picture as `decode(data, short_side)`."""
    if not data.endswith(_END_OF_JPEG):
        return False
    try:
        with _as_unreadable(), _open(data) as image:
            return (
                isinstance(image, JpegImageFile)
                and _is_huffman_coded(image, data)
                and (image.mode == "L" or (image.mode == "RGB" and _is_ycbcr(image)))
                and _orientation(image) == 1
                and _reduced(image.size, short_side) == image.size
            )
    except Unreadable:
        return False


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image if orientation == 1 else image.transpose(_UPRIGHT[orientation])


@cache
def _configure_pillow() -> None:
    """Pillow has only process-wide settings, so change them at the first photo, not at import."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    # glibc keeps freed blocks of up to 32 MiB for each thread, and gives larger ones back.
    Image.core.set_block_size(64 << 20)
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (Unreadable, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise Unreadable("not a JPEG, PNG, GIF, WebP, BMP, TIFF or HEIC image") from error
    except Image.DecompressionBombError as error:
        raise Unreadable(_TOO_LARGE) from error
    except Exception as error:  # Pillow's plugins raise nearly every type on damaged data.
        reason = getattr(error, "strerror", None) or f"damaged or incomplete: {error}"
        raise Unreadable(reason.strip()) from error


@contextmanager
def _open(source: bytes | Path) -> Iterator[Image.Image]:
    _configure_pillow()
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with Image.open(file, formats=FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Unreadable(_TOO_LARGE)
        yield image


def _render(image: Image.Image, size: tuple[int, int], short_side: int | None) -> Decoded:
    """Finish an opened photo whose stored size, before any draft scaling, is `size`."""
    # A progressive JPEG is held at its full size whatever its draft scale.
    with _budget.hold(math.prod(size if image.info.get("progressive") else image.size)):
        image.load()
        orientation = _orientation(image)
        picture = _to_rgb(image).resize(
            _reduced(size, short_side), Image.Resampling.BICUBIC, reducing_gap=3
        )
        picture = upright(picture, orientation)
    picture.info = {}
    return Decoded(picture, *(size[::-1] if orientation in SIDEWAYS else size), orientation)


def _reduced(size: tuple[int, int], short_side: int | None) -> tuple[int, int]:
    if short_side is None or min(size) <= short_side:
        return size
    width, height = (
        min(round(side * short_side / min(size)), MAX_ASPECT * short_side) for side in size
    )
    return width, height


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Malformed EXIF says nothing about the pixels.
        return 1
    return value if value in _UPRIGHT else 1


def _is_huffman_coded(jpeg: JpegImageFile, data: bytes) -> bool:
    """Whether the frame is 8-bit baseline or progressive, which Pillow does not record."""
    frame = struct.pack(">HBHH", 8 + 3 * jpeg.layers, 8, jpeg.height, jpeg.width)
    return data[: max(data.find(frame), 0)].endswith((b"\xff\xc0", b"\xff\xc2"))


def _is_ycbcr(jpeg: JpegImageFile) -> bool:
    """Whether three channels are YCbCr, sampled 4:4:4, 4:2:2 or 4:2:0."""
    names = bytes(layer[0] for layer in jpeg.layer)
    return jpeg.info.get("adobe_transform") != 0 and names != b"RGB" and get_sampling(jpeg) != -1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey: integers span 16 bits and floats 0 to 1, unless they run higher."""
    values = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    values *= 255 / max(1 if image.mode == "F" else 65535, values.max())
    return Image.fromarray(values.round(out=values).clip(0, 255, out=values).astype(np.uint8))
