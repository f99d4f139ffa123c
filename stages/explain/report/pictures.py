"""The report's pictures. They are WebP, which is much smaller than JPEG."""

import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

FOLDER = "pictures"
QUALITY = 65


def encode(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "WEBP", quality=QUALITY)
    return file.getvalue()


class Pictures:
    """A report's folder of them. Several threads may add to it."""

    def __init__(self, report: Path) -> None:
        self._report, self._sizes = report, list[int]()
        (report / FOLDER).mkdir()

    @property
    def n_bytes(self) -> int:
        return sum(self._sizes)

    def add(self, name: str, picture: Image.Image) -> str:
        """Return its address in the page."""
        address = f"{FOLDER}/{name}.webp"
        self._sizes.append((self._report / address).write_bytes(encode(picture)))
        return address

    def add_strip(self, name: str, tiles: Sequence[Image.Image], side: int) -> str:
        """Squares side by side, from which the page picks one at a time."""
        strip = Image.new("RGB", (side * len(tiles), side))
        for place, tile in enumerate(tiles):
            strip.paste(tile.resize((side, side), Image.Resampling.LANCZOS), (place * side, 0))
        return self.add(name, strip)
