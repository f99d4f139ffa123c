"""Turn a photo file of any common format into an upright 8-bit RGB picture."""

import io
import logging
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from stages.images import dicom, jpeg, tiff
from stages.images.decode_options import VERSION_1, DecodeOptions
from stages.images.errors import Unreadable
from stages.images.raster import Raster, check_page
from stages.images.scaling import Extent

Source = bytes | Path | Image.Image | np.ndarray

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
_PNG, _JPEG = b"\x89PNG", b"\xff\xd8\xff"
_DEEP_COLOUR_PNGS = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # Bit depth and colour type.
_USUAL = DecodeOptions()


@dataclass(frozen=True)
class Decoded:
    """An upright RGB picture, and the upright size that the photo had before any reduction."""

    image: Image.Image
    width: int
    height: int
    orientation: int  # The EXIF orientation that was applied to make it upright.
    extent: Extent | None = None  # The span of its values, if the pixel range scales them.
    is_ordinary: bool = True  # Whether it looks the same under every pixel range.
    n_pages: int = 1
    n_unused_bands: int = 0
    is_cut_short: bool = False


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


def decode(
    source: Source, short_side: int | None = None, decoding: DecodeOptions = _USUAL
) -> Decoded:
    """Decode a photo by its content, reduced to `short_side` if it is larger than that.

    A PIL image or an array is taken to be the page that is wanted.
    """
    _configure_libraries()
    with _as_unreadable(), ExitStack() as held:
        decoder = _Decoder(short_side, decoding, held)
        if isinstance(source, Image.Image):
            return decoder.image(source)
        if isinstance(source, np.ndarray):
            values = np.atleast_3d(source)
            return decoder.raster(Raster(values, has_alpha=values.shape[2] == 4))
        file = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
        return decoder.file(held.enter_context(file))


def has_photo_content(path: Path) -> bool:
    """Whether a file's header is a photo's, whatever its name and whether or not it decodes."""
    _configure_libraries()
    with suppress(Unreadable), _as_unreadable(), path.open("rb") as file:
        head = file.read(dicom.HEAD_BYTES)
        file.seek(0)
        if dicom.is_dicom(head):
            return dicom.holds_picture(file)
        return tiff.is_tiff(head) or bool(_open(file))
    return False


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image if orientation == 1 else image.transpose(_UPRIGHT[orientation])


@cache
def _configure_libraries() -> None:
    """They have only process-wide settings, so change them at the first photo, not at import."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    # glibc keeps freed blocks of up to 32 MiB for each thread, and gives larger ones back.
    Image.core.set_block_size(64 << 20)
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")
    warnings.filterwarnings("ignore", category=UserWarning, module=r"pydicom\.")
    for library in ("pydicom", "tifffile", "imagecodecs"):  # Real faults raise `Unreadable`.
        logging.getLogger(library).addHandler(logging.NullHandler())


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (Unreadable, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise Unreadable("not a JPEG, PNG, GIF, WebP, BMP, TIFF, HEIC or DICOM image") from error
    except Image.DecompressionBombError as error:
        raise Unreadable(_TOO_LARGE) from error
    except Exception as error:  # Decoders raise nearly every type on damaged data.
        reason = getattr(error, "strerror", None) or f"damaged or incomplete: {error}"
        raise Unreadable(reason.strip()) from error


def _open(file: IO[bytes]) -> Image.Image:
    return Image.open(file, formats=FORMATS)


@dataclass(frozen=True)
class _Decoder:
    """Decodes one photo. Its files and its share of the budget are `held` until that is done."""

    short_side: int | None
    decoding: DecodeOptions
    held: ExitStack

    def file(self, file: IO[bytes]) -> Decoded:
        head, page = file.read(dicom.HEAD_BYTES), self.decoding.page
        if self.decoding.pixel_range == VERSION_1 and not self.decoding.selection:
            with suppress(UnidentifiedImageError):  # Version 1 had only Pillow.
                return self._by_pillow(file, head)
        file.seek(0)
        if tiff.is_tiff(head) and not dicom.is_dicom(head):
            return self._tiff(file)
        if self.decoding.bands:
            raise Unreadable("it is not a TIFF file, and --bands is for those")
        if dicom.is_dicom(head):
            return self.raster(dicom.read_dicom(file, page, self._reserve))
        if head.startswith(_PNG) and head[24:26] in _DEEP_COLOUR_PNGS:
            return self._deep_colour_png(file)
        return self._by_pillow(file, head)

    def image(self, image: Image.Image) -> Decoded:
        """Finish a photo that Pillow has opened."""
        return self._loaded(image, image.size)

    def raster(self, raster: Raster) -> Decoded:
        picture, extent = raster.picture(self.decoding)
        orientation = raster.orientation if raster.orientation in _UPRIGHT else 1
        return replace(
            self._finish(picture, picture.size, orientation),
            extent=extent,
            is_ordinary=False,
            n_pages=raster.n_pages,
            n_unused_bands=raster.n_unused_bands(self.decoding),
        )

    def _by_pillow(self, file: IO[bytes], head: bytes) -> Decoded:
        try:
            with ExitStack() as attempt:
                return replace(self, held=attempt)._page(file)
        except OSError:
            file.seek(0)
            if not head.startswith(_JPEG) or (data := file.read()).endswith(jpeg.END):
                raise
            if not jpeg.lacks_only_its_end(data):
                raise
        return replace(self._page(io.BytesIO(data + jpeg.END)), is_cut_short=True)

    def _page(self, file: IO[bytes]) -> Decoded:
        image = self.held.enter_context(_open(file))
        size, is_jpeg = image.size, isinstance(image, JpegImageFile)
        n_pages = 1 if is_jpeg else getattr(image, "n_frames", 1)  # A JPEG's extras are previews.
        check_page(self.decoding.page, n_pages)
        if is_jpeg:
            image.draft(None, _reduced(size, self.short_side))
        elif self.decoding.page > 1:
            image.seek(self.decoding.page - 1)
            size = image.size
        return replace(self._loaded(image, size), n_pages=n_pages)

    def _tiff(self, file: IO[bytes]) -> Decoded:
        pages = tiff.tiff_pages(file)
        check_page(self.decoding.page, len(pages))
        page = pages[self.decoding.page - 1]
        if not tiff.is_ordinary(page):
            return self.raster(tiff.read_tiff(page, len(pages), self._reserve))
        image = self.held.enter_context(_open(file))
        image.seek(page.index)
        decoded = self.image(image)
        is_ordinary = decoded.is_ordinary and page.index == 0
        return replace(decoded, n_pages=len(pages), is_ordinary=is_ordinary)

    def _deep_colour_png(self, file: IO[bytes]) -> Decoded:
        """Pillow would keep only the high byte of each value."""
        from imagecodecs import png_decode

        check_page(self.decoding.page, 1)
        with _open(file) as image:
            self._reserve(math.prod(image.size), 16)
            orientation = _orientation(image)
        file.seek(0)
        values = png_decode(file.read())
        return self.raster(Raster(values, values.shape[2] in (2, 4), orientation=orientation))

    def _loaded(self, image: Image.Image, size: tuple[int, int]) -> Decoded:
        """`size` is the stored one, before any draft scaling."""
        _check_size(math.prod(size))
        # A progressive JPEG is held at its full size whatever its draft scale.
        self._reserve(math.prod(size if image.info.get("progressive") else image.size), 4)
        image.load()
        orientation, is_deep = _orientation(image), image.mode.startswith(("I", "F"))
        if is_deep or self.decoding.bands:
            values = np.asarray(image if is_deep or image.mode == "RGBA" else image.convert("RGB"))
            return self.raster(Raster(np.atleast_3d(values), orientation=orientation))
        return self._finish(image, size, orientation)

    def _finish(self, image: Image.Image, size: tuple[int, int], orientation: int) -> Decoded:
        picture = _to_rgb(image).resize(
            _reduced(size, self.short_side), Image.Resampling.BICUBIC, reducing_gap=3
        )
        picture = upright(picture, orientation)
        picture.info = {}
        return Decoded(picture, *(size[::-1] if orientation in SIDEWAYS else size), orientation)

    def _reserve(self, n_pixels: int, bytes_per_pixel: int) -> None:
        """The budget counts Pillow's pixels, of four bytes."""
        _check_size(n_pixels)
        self.held.enter_context(_budget.hold(n_pixels * max(bytes_per_pixel, 4) // 4))


def _check_size(n_pixels: int) -> None:
    if n_pixels > MAX_PIXELS:
        raise Unreadable(_TOO_LARGE)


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


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")
