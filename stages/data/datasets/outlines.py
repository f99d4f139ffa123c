"""Masks that COCO files store as polygons or run lengths."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from stages.data.datasets.model import BACKGROUND


@dataclass(frozen=True)
class Outlines:
    """One photo's objects: each one's number in the mask, and its COCO `segmentation`."""

    size: tuple[int, int]  # Width and height.
    objects: Sequence[tuple[int, Any]]

    def numbered(self, file: Path) -> np.ndarray:
        mask = Image.new("L", self.size, BACKGROUND)
        try:
            for number, shape in self.objects:
                if isinstance(shape, dict):
                    mask.paste(number, mask=Image.fromarray(_from_runs(shape["counts"], self.size)))
                else:
                    for polygon in filter(encloses_area, shape):
                        ImageDraw.Draw(mask).polygon(polygon, fill=number)
        except (TypeError, KeyError) as error:
            raise ValueError(f"a segmentation is not in COCO's format ({error})") from error
        return np.asarray(mask)

    def whole(self, file: Path) -> np.ndarray:
        return self.numbered(file) != BACKGROUND


def encloses_area(polygon: Sequence[float]) -> bool:
    """Some polygons, which are x, y, x, y and so on, have only two corners."""
    return len(polygon) >= 6


def _from_runs(counts: str | list[int], size: tuple[int, int]) -> np.ndarray:
    """Runs go down the columns, and start with background."""
    runs = _unpack(counts) if isinstance(counts, str) else counts
    if sum(runs) != size[0] * size[1]:
        raise ValueError("its run lengths do not add up to the photo's size")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size).T


def _unpack(text: str) -> list[int]:
    """Each character, counted from "0", holds five bits of a signed number and a bit for "more".
    From the fourth on, a number is the difference from the run before last."""
    runs: list[int] = []
    number = n_bits = 0
    for character in text:
        has_more, bits = divmod(ord(character) - ord("0"), 32)
        number += bits << n_bits
        n_bits += 5
        if not has_more:
            signed = number - (1 << n_bits) if bits >= 16 else number
            runs.append(signed + (runs[-2] if len(runs) > 2 else 0))
            number = n_bits = 0
    return runs
