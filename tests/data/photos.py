"""Small made-up photos, and short ways to load and catalogue them."""

import io

import numpy as np
from PIL import Image

from stages.data.catalogue import catalogue
from stages.data.catalogue.inspections import Inspections
from stages.data.catalogue.inspector import Inspector
from stages.images.decode_options import DecodeOptions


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


def blot(box=(8, 8, 24, 20), level=255, format="PNG", size=(64, 48)):
    """A mask's file: one rectangle on black."""
    mask = Image.new("L", size)
    mask.paste(level, box)
    return encoded(mask, format)


def write_masks(root, paths):
    return write(root, dict.fromkeys(paths, blot()))


def mask_files(dataset):
    return {
        photo.path: [
            file.resolve().relative_to(dataset.root.parent).as_posix().partition("/")[2]
            for file in mask.files
        ]
        for photo in dataset.photos
        if (mask := photo.annotations and photo.annotations.mask)
    }


def boxes(dataset):
    return {p.path: p.annotations.boxes for p in dataset.photos if p.annotations}


def listed(dataset):
    return sorted((photo.path, photo.label, photo.split) for photo in dataset.photos)


def catalogued(dataset, is_own=False, page=1, bands=None, **options):
    fresh = {"survey": None, "previous": None, "keep_survey": len, "skip_unreadable": False}
    inspector = Inspector(dataset.root, is_own, DecodeOptions(page=page, bands=bands))
    return catalogue(dataset, Inspections(inspector, dataset.photos), **fresh | options)


def opened(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()
