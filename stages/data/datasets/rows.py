"""What text and Parquet tables share: naming their columns, and checking their rows."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.datasets.model import Photo
from stages.data.datasets.names import split_named

# The headings of each column, best first, without their case, spaces and punctuation.
HEADINGS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image", "img", "photo"),
    "label": ("label", "labels", "finelabel", "class", "classname", "category"),
    "split": ("split", "set", "subset"),
    "group": ("group", "groupid"),
}


class Row(NamedTuple):
    where: str  # Such as "line 7".
    path: str
    label: str
    split: str = ""
    group: str = ""


def find_columns(header: Sequence[str]) -> dict[str, int]:
    """The position of each of our columns that the header has."""
    plain = list(map(_plain, header))
    return {
        column: plain.index(found[0])
        for column, headings in HEADINGS.items()
        if (found := [heading for heading in headings if heading in plain])
    }


def check_header(table: Path, header: Sequence[str], columns: dict[str, int]) -> None:
    """Refuse a heading that occurs twice, and name the columns that will not be read."""
    plain = list(map(_plain, header))
    for index in columns.values():
        if plain.count(plain[index]) > 1:
            raise PipelineError(f"{table} has two columns named {header[index]}. Rename one.")
    if unused := [name for i, name in enumerate(header) if name and i not in columns.values()]:
        used = ", ".join(f"{column} from {header[index]!r}" for column, index in columns.items())
        note(f"Reading {used}. Not reading the column(s) {some(unused)}.")


def to_photos(table: Path, rows: Iterable[Row], root: Path) -> list[Photo]:
    """Check every row, and name all the faults of the first kind that is found."""
    rows = [Row(*(cell.strip() for cell in row)) for row in rows]

    def refuse(fault: str, culprits: list[str], cure: str) -> None:
        if culprits:
            raise PipelineError(f"{table} has {fault}: {some(culprits)}. {cure}")

    if not rows:
        raise PipelineError(f"{table} has no labelled rows. Add one for each photo.")
    refuse("no path", [row.where for row in rows if not row.path], "Fill it in or delete the row.")
    refuse(
        "no label", [row.where for row in rows if not row.label], "Fill it in or delete the row."
    )
    if any(row.split for row in rows):
        refuse(
            "a missing or unknown split",
            [f"{row.where} ({row.split!r})" for row in rows if not split_named(row.split)],
            "Write train, val or test in every row, or in none to have splits made.",
        )

    first: dict[str, tuple[Row, Photo]] = {}
    conflicts = []
    for row in rows:
        label = unicodedata.normalize("NFC", row.label)
        photo = Photo(
            _relative(row.path, root), (label,), split_named(row.split), row.group or None
        )
        first_row, first_photo = first.setdefault(photo.path, (row, photo))
        if photo != first_photo:
            conflicts.append(f"{photo.path} ({first_row.where} and {row.where})")
    refuse("rows that disagree about one photo", conflicts, "Keep one row for each photo.")
    if n_repeats := len(rows) - len(first):
        note(f"{n_repeats:,} row(s) of {table} repeat an earlier one. Each photo counts once.")
    return [photo for _, photo in first.values()]


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _relative(cell: str, root: Path) -> str:
    path = PurePosixPath(cell.replace("\\", "/"))
    if Path(path).is_absolute():
        return Path(os.path.relpath(path, root)).as_posix()
    return str(path)
