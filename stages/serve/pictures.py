"""A folder of explanations, one picture for each photo."""

from contextlib import suppress
from pathlib import Path

from PIL import Image

from stages.explanations.explanation import Explanation
from stages.explanations.overlays import save_jpeg
from stages.serve.outputs import LONGEST_NAME, replacing_own, tag

SIGNATURE = b"pipeline predict --explain"
SUFFIX = ".explained.jpg"


def save_picture(explanation: Explanation, photo: Path, folder: Path) -> None:
    """The name has a hash of the photo's whole path, so that namesakes do not collide."""
    name = f"{photo.stem[:LONGEST_NAME]}-{tag(photo.absolute())}{SUFFIX}"
    with replacing_own(folder / name, is_picture) as partial:
        save_jpeg(explanation.picture(), partial, SIGNATURE)


def is_picture(path: Path) -> bool:
    """Whether `save_picture` wrote this file."""
    if path.name.endswith(SUFFIX):
        with suppress(OSError), Image.open(path, formats=["JPEG"]) as image:
            return image.info.get("comment") == SIGNATURE
    return False
