"""What every data set is turned into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

Split = Literal["train", "val", "test"]
BACKGROUND, OBJECT, IGNORE = 0, 1, 255


@dataclass(frozen=True, slots=True)
class Mask:
    """A mask's file, and the function that reads it as a height by width array of our values."""

    file: Path
    read: Callable[[Path], np.ndarray]


@dataclass(frozen=True, slots=True)
class Annotations:
    """Ground truth for explanations, in pixels of the upright photo."""

    box: Sequence[float] | None = None  # x0, y0, x1, y1
    keypoints: Sequence[Sequence[float]] | None = None  # x, y; NaN where not visible
    mask: Mask | None = None  # BACKGROUND, OBJECT or IGNORE
    part_mask: Mask | None = None  # BACKGROUND, a part's number from 1, or IGNORE


@dataclass(frozen=True, slots=True)
class Photo:
    path: str  # Relative to the data set's root, with forward slashes.
    label: str
    split: Split | None = None
    group: str | None = None
    annotations: Annotations | None = None


@dataclass(frozen=True)
class Dataset:
    name: str
    root: Path
    photos: Sequence[Photo]
    framing: Literal["centre", "whole"] = "centre"
    banner: int = 0  # Rows of pixels to ignore at the bottom of every photo.
    keypoint_names: tuple[str, ...] = ()
