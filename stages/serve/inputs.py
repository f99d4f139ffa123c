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
from stages.images.decode import Unreadable
from stages.images.encoding import Encoding
from stages.images.pixels import Picture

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
    each = _each(photos)
    batches = iter(lambda: list(islice(each, batch_size)), [])
    with ThreadPoolExecutor(min(MAX_DECODERS, os.cpu_count() or 1)) as pool:
        yield from read_ahead(
            lambda batch: list(pool.map(lambda photo: _load(photo, encoding), batch)), batches
        )


def _each(photos: Photos) -> Iterator[Path | Image.Image]:
    if isinstance(photos, str | os.PathLike):
        yield from [Path(photos)] if is_one(photos) else find_photos([Path(photos)])
    elif isinstance(photos, Image.Image):
        with suppress(OSError):  # The decoder will meet the same error, and report it.
            photos.load()  # Now, as the caller may close its file, or pass it twice.
        yield photos
    elif isinstance(photos, np.ndarray) and is_one(photos):
        yield _from_array(photos)
    elif isinstance(photos, Iterable) and not isinstance(photos, bytes):
        for photo in photos:
            yield from _each(photo)
    else:
        raise PipelineError(
            f"A photo is a path, a PIL image or a NumPy array, not {type(photos).__name__}."
        )


def _load(photo: Path | Image.Image, encoding: Encoding) -> Loaded:
    path = None
    if isinstance(photo, Path):  # Bytes of a name that are not UTF-8 are kept, as escapes.
        path = os.fsencode(photo).decode(errors="backslashreplace")
    try:
        return path, Picture.load(photo, encoding)
    except Unreadable as error:
        return Failure(path, str(error))


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise PipelineError(
            f"An array of shape {array.shape} is not a photo. Pass height by width, by 3 for RGB."
        )
    if array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        array = (255 * array).round().astype(np.uint8)
    if array.dtype != np.uint8:
        raise PipelineError(
            f"A photo's array must be uint8, or floats from 0 to 1. This one is {array.dtype}, "
            f"from {array.min()} to {array.max()}."
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
