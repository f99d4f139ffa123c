"""Decode what users give a classifier, one batch ahead of the backbone."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from cache.errors import PipelineError
from cache.reader import read_ahead
from stages.data.datasets.files import find_photos
from stages.images.decode import Source, Unreadable
from stages.images.decode_options import UNUSED, VERSION_1, DecodeOptions
from stages.images.encoding import Encoding
from stages.images.pixels import Picture
from stages.images.scaling import Range

MAX_DECODERS = 16

Photo = str | os.PathLike[str] | Image.Image | np.ndarray
Photos = Photo | Iterable[Photo]


@dataclass(frozen=True)
class Failure:
    """A photo that cannot be read."""

    path: str | None
    reason: str

    def __str__(self) -> str:
        return f"{self.path or 'An image'} cannot be read: {self.reason}."


Loaded = tuple[str | None, Picture] | Failure


def is_one(photos: Photos) -> bool:
    """Whether this is a single photo, and not a folder, a stack or a collection."""
    if isinstance(photos, str | os.PathLike):
        return not Path(photos).is_dir()
    return photos.ndim < 4 if isinstance(photos, np.ndarray) else not isinstance(photos, Iterable)


def load_batches(photos: Photos, encoding: Encoding, batch_size: int) -> Iterator[list[Loaded]]:
    each = _each(photos, encoding.decoding)
    batches = iter(lambda: list(islice(each, batch_size)), [])
    with ThreadPoolExecutor(min(MAX_DECODERS, os.cpu_count() or 1)) as pool:
        yield from read_ahead(
            lambda batch: list(pool.map(lambda photo: _load(photo, encoding), batch)), batches
        )


def _each(photos: Photos, decoding: DecodeOptions) -> Iterator[Source]:
    if isinstance(photos, str | os.PathLike):
        yield from [Path(photos)] if is_one(photos) else find_photos([Path(photos)])
    elif isinstance(photos, Image.Image):
        with suppress(OSError):  # The decoder will meet the same error, and report it.
            photos.load()  # Now, as the caller may close its file, or pass it twice.
        is_as_stored = decoding.pixel_range in (UNUSED, VERSION_1) or decoding.page > 1
        yield photos if is_as_stored else _at_full_depth(photos)
    elif isinstance(photos, np.ndarray) and is_one(photos):
        yield _checked(photos, decoding)
    elif isinstance(photos, Iterable) and not isinstance(photos, bytes):
        for photo in photos:
            yield from _each(photo, decoding)
    else:
        raise PipelineError(
            f"A photo is a path, a PIL image or a NumPy array, not {type(photos).__name__}."
        )


def _load(photo: Source, encoding: Encoding) -> Loaded:
    path = None
    if isinstance(photo, Path):  # Bytes of a name that are not UTF-8 are kept, as escapes.
        path = os.fsencode(photo).decode(errors="backslashreplace")
    try:
        return path, Picture.load(photo, encoding)
    except Unreadable as error:
        return Failure(path, str(error))


def _checked(array: np.ndarray, decoding: DecodeOptions) -> np.ndarray:
    """Accept the values that a photo file would hold, or floats from 0 (black) to 1 (white)."""
    has_bands_first = array.ndim == 3 and array.shape[2] > max(4, array.shape[0])
    if array.ndim < 2 or not array.size or has_bands_first:
        raise PipelineError(
            f"An array of shape {array.shape} is not a photo. Pass height by width, by 3 for RGB."
        )
    scale = decoding.fixed_range
    is_in_shares = array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1
    if is_in_shares and (scale is None or scale.high >= 255):
        return Range(0, 1).apply(array)
    takes_deep = decoding.pixel_range not in (UNUSED, VERSION_1) and array.dtype.kind in "iuf"
    if array.dtype not in (np.uint8, np.uint16) and not takes_deep:
        raise PipelineError(
            f"A photo's array must be uint8, uint16, or floats from 0 to 1. This one is "
            f"{array.dtype}, from {array.min()} to {array.max()}."
        )
    return array


def _at_full_depth(image: Image.Image) -> Image.Image | bytes:
    """Pillow cuts deep colour to its high bytes, so an unchanged image is read from its file."""
    name = getattr(image, "filename", None)
    if not name or image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return image
    with suppress(OSError), Image.open(name) as original:
        if original.tobytes() == image.tobytes():
            return Path(name).read_bytes()
    return image
