"""Small made-up photos, and short ways to load and catalogue them."""

import io

import numpy as np
from PIL import Image

from stages.data.catalogue import catalogue


def picture(seed, size=(64, 48)):
    """Smooth blobs of colour, different for each seed."""
    blobs = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(blobs).resize(size, Image.Resampling.BICUBIC)


def encoded(image, format="JPEG", **options):
    data = io.BytesIO()
    image.save(data, format, **options)
    return data.getvalue()


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def write_photos(root, paths, first_seed=0):
    return write(root, {path: encoded(picture(n)) for n, path in enumerate(paths, first_seed)})


def listed(dataset):
    return sorted((photo.path, photo.label, photo.split) for photo in dataset.photos)


def catalogued(dataset, **options):
    fresh = {"survey": None, "previous": None, "keep_survey": len, "skip_unreadable": False}
    return catalogue(dataset, **fresh | options)


def opened(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()
