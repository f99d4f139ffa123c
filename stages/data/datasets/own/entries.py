"""What label files share: they are read as entries, which are then checked against each other."""

import math
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.datasets.model import Annotations, Mask, Photo

UNLABELLED_NAMES = ("unlabelled", "unlabeled")


class NoLabels(PipelineError):
    """A file or folder gives no labels. That need not be a fault, if something else does."""


class Entry(NamedTuple):
    where: str  # Such as "line 7".
    photo: Photo


def label_set(names: Iterable[str]) -> tuple[str, ...]:
    """macOS and Linux spell accents differently; a class is the same in both."""
    return tuple(sorted({unicodedata.normalize("NFC", name.strip()) for name in names} - {""}))


def coordinate(value: str | float) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(f"a box has the coordinate {value}")
    return number


def annotations_of(boxes: Sequence[Sequence[float]], mask: Mask | None) -> Annotations | None:
    return Annotations(boxes or None, mask=mask) if boxes or mask else None


def refuse(source: Path, fault: str, culprits: Collection[str], cure: str) -> None:
    if culprits:
        raise PipelineError(f"{source} has {fault}: {some(culprits)}. {cure}")


def merge(source: Path, entries: Sequence[Entry], cure: str, add_up: bool = False) -> list[Photo]:
    """One photo for each path. Its entries must agree, or with `add_up` they are combined."""
    merged: dict[str, Entry] = {}
    conflicts = []
    n_repeats = 0
    for entry in entries:
        first = merged.setdefault(entry.photo.path, entry)
        if first is entry:
            continue
        one, other = first.photo, entry.photo
        if one == other:
            n_repeats += 1
        elif add_up and (one.split, one.group) == (other.split, other.group):
            merged[one.path] = Entry(first.where, _added(one, other))
        else:
            conflicts.append(f"{one.path} ({first.where} and {entry.where})")
    refuse(source, "entries that disagree about one photo", conflicts, cure)
    if n_repeats:
        note(f"{n_repeats:,} entries of {source} repeat an earlier one. Each photo counts once.")
    return [photo for _, photo in merged.values()]


def _added(one: Photo, other: Photo) -> Photo:
    labels = one.labels if other.labels is None else label_set((one.labels or ()) + other.labels)
    first, second = one.annotations or Annotations(), other.annotations or Annotations()
    boxes = [*(first.boxes or ()), *(second.boxes or ())]
    mask = first.mask or second.mask
    if first.mask and second.mask:
        mask = replace(first.mask, more=(*first.mask.more, *second.mask.files))
    return replace(one, labels=labels, annotations=annotations_of(boxes, mask))
