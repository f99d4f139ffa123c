"""A folder of explanations, one picture for each photo."""

import os
from contextlib import suppress
from pathlib import Path

import xxhash
from PIL import Image

from stages.explanations.explanation import Explanation
from stages.explanations.overlays import save_jpeg
from stages.serve.outputs import replacing_own

SIGNATURE = b"pipeline predict --explain"
SUFFIX = ".explained.jpg"
LONGEST_STEM = 50  # Characters, of up to four bytes each.


def save_picture(explanation: Explanation, photo: Path, folder: Path) -> None:
    """The name has a hash of the photo's whole path, so that namesakes do not collide."""
    tag = xxhash.xxh3_64_hexdigest(os.fsencode(photo.absolute()))[:10]
    with replacing_own(
        folder / f"{photo.stem[:LONGEST_STEM]}-{tag}{SUFFIX}", is_picture
    ) as partial:
        save_jpeg(explanation.picture(), partial, SIGNATURE)


def is_picture(path: Path) -> bool:
    """Whether `save_picture` wrote this file."""
    if path.name.endswith(SUFFIX):
        with suppress(OSError), Image.open(path, formats=["JPEG"]) as image:
            return image.info.get("comment") == SIGNATURE
    return False
