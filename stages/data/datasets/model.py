"""What every data set is turned into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from cache.errors import PipelineError

Split = Literal["train", "val", "test"]
Labels = tuple[str, ...] | None
BACKGROUND, OBJECT, IGNORE = 0, 1, 255


@dataclass(frozen=True, slots=True)
class Mask:
    """A mask's file, and the function that reads it as a height by width array."""

    file: Path
    read: Callable[[Path], np.ndarray]
    more: tuple[Path, ...] = ()  # Further files, each with more objects of the same photo.

    @property
    def files(self) -> tuple[Path, ...]:
        return self.file, *self.more

    def values(self) -> np.ndarray:
        """The union of the files. Raises OSError or ValueError if they cannot be read."""
        values = self.read(self.file)
        for file in self.more:
            further = self.read(file)
            if further.shape != values.shape:
                raise ValueError(f"{file.name} is of another size")
            values = np.where(further == OBJECT, OBJECT, values)
        return values


@dataclass(frozen=True, slots=True)
class Annotations:
    """Ground truth for explanations, in pixels of the upright photo."""

    boxes: Sequence[Sequence[float]] | None = None  # x0, y0, x1, y1
    keypoints: Sequence[Sequence[float]] | None = None  # x, y; NaN where not visible
    mask: Mask | None = None  # BACKGROUND, OBJECT or IGNORE
    part_mask: Mask | None = None  # BACKGROUND, a part's number from 1, or IGNORE


@dataclass(frozen=True, slots=True)
class Photo:
    path: str  # Relative to the data set's root, with forward slashes.
    labels: Labels  # Sorted. None if not labelled yet; empty if none of the labels applies.
    split: Split | None = None
    group: str | None = None
    annotations: Annotations | None = None

    @property
    def label(self) -> str | None:
        """The labels as one text, for messages."""
        return None if self.labels is None else ";".join(self.labels)


@dataclass(frozen=True)
class Dataset:
    name: str
    root: Path
    photos: Sequence[Photo]
    framing: Literal["centre", "whole"] = "centre"
    banner: int = 0  # Rows of pixels to ignore at the bottom of every photo.
    keypoint_names: tuple[str, ...] = ()

    @cached_property
    def several_labels(self) -> bool:
        return any(len(photo.labels or ()) > 1 for photo in self.photos)


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about their own data. Each is the flag of the same name."""

    group_by_folder: bool = False
    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    mask_column: str | None = None
    label_separator: str | None = None

    @property
    def table_flags(self) -> list[str]:
        """The flags that were given and that only a table can use."""
        given = [name for name, value in vars(self).items() if isinstance(value, str)]
        return [f"--{name.replace('_', '-')}" for name in given]

    def refuse_table_flags(self, because: str) -> None:
        if flags := self.table_flags:
            raise PipelineError(f"{flags[0]} is for tables, and {because}. Leave the flag out.")
