"""Decide which of a table's columns is which."""

from collections.abc import Sequence
from dataclasses import dataclass

from cache.errors import PipelineError
from stages.console import some
from stages.data.datasets.files import is_photo_name
from stages.data.datasets.model import ReadOptions
from stages.data.datasets.names import split_named, words
from stages.data.datasets.own.entries import NoLabels
from stages.data.datasets.own.tables import headings
from stages.data.datasets.own.tables.boxes import BoxColumns, find_box_columns
from stages.data.datasets.own.tables.labels import one_hot_columns
from stages.data.datasets.own.tables.table import N_ROWS_SAMPLED, Table


@dataclass(frozen=True)
class Columns:
    """The position of each column that is read."""

    path: int
    labels: Sequence[int]  # One column of labels, or several of 0 and 1.
    split: int | None
    group: int | None
    mask: int | None
    boxes: BoxColumns | None

    def roles(self) -> dict[str, Sequence[int]]:
        single = {"path": self.path, "split": self.split, "group": self.group, "mask": self.mask}
        roles: dict[str, Sequence[int]] = {role: [n] for role, n in single.items() if n is not None}
        return (
            roles | {"label": self.labels} | ({"boxes": self.boxes.positions} if self.boxes else {})
        )


def choose_columns(table: Table, options: ReadOptions) -> Columns:
    mask = _flagged(table, "--mask-column", options.mask_column)
    if mask is None:
        mask = next((n for n in table.known(headings.MASK) if _names_photos(table, n)), None)
    path = _flagged(table, "--path-column", options.path_column)
    if path is None:
        path = _path_column(table, mask)
    group = _flagged(table, "--group-column", options.group_column)
    split = next(iter(table.known(headings.SPLIT)), None)
    if not table.has_header:
        split = next(
            (n for n, cells in enumerate(table.columns) if all(map(split_named, cells))), None
        )
    boxes = find_box_columns(table)
    labels = _flagged_labels(table, options.label_column)
    if group is None:
        group = next((n for n in table.known(headings.GROUP) if n not in labels), None)
    if split in (*labels, group):
        split = None
    taken = {path, split, group, mask, *(boxes.positions if boxes else ())}
    free = [n for n, name in enumerate(table.header) if name and n not in taken]
    return Columns(path, labels or _label_columns(table, free), split, group, mask, boxes)


def describe(table: Table, columns: Columns) -> str | None:
    """A note on what is read, unless the headings make that plain."""
    roles = columns.roles()
    used = {n for positions in roles.values() for n in positions}
    unused = [name for n, name in enumerate(table.header) if name and n not in used]
    if not unused and table.has_header and len(columns.labels) == 1 and not columns.boxes:
        return None
    message = "Reading " + "; ".join(f"{r} from {table.names(n)}" for r, n in roles.items()) + "."
    if unused:
        message += f" Not reading the column(s) {some(unused)}."
    likely = [name for name in unused if headings.GROUP_WORDS.intersection(words(name))]
    if likely and columns.group is None:
        message += f" To keep related photos in one split, pass --group-column {likely[0]!r}."
    return message


def _flagged(table: Table, flag: str, heading: str | None) -> int | None:
    if heading is None:
        return None
    if (position := table.position(heading)) is None:
        raise NoLabels(
            f"{table.file} has no column {heading!r} for {flag}. Choose from {table.names()}."
        )
    return position


def _flagged_labels(table: Table, heading: str | None) -> list[int]:
    """One heading, or those of several one-hot columns with commas between them."""
    if heading is None:
        return []
    names = [heading] if table.position(heading) is not None else heading.split(",")
    found = [_flagged(table, "--label-column", name.strip()) for name in names]
    return [n for n in found if n is not None]


def _names_photos(table: Table, position: int) -> bool:
    cells = [cell for cell in table.columns[position] if cell][:N_ROWS_SAMPLED]
    return sum(map(is_photo_name, cells)) * 2 > len(cells)


def _path_column(table: Table, mask: int | None) -> int:
    if named := table.known(headings.PATH):
        return named[0]
    by_content = [n for n in range(len(table.header)) if n != mask and _names_photos(table, n)]
    if len(by_content) > 1:
        raise PipelineError(
            f"In {table.file}, the photos could be in any of the columns "
            f"{table.names(by_content)}. Choose one with --path-column."
        )
    if found := by_content or table.known(headings.PATH_IDS) or ([] if table.has_header else [0]):
        return found[0]
    raise NoLabels(
        f"{table.file} has no path column that we know, only {table.names()}. Name the one that "
        "has the photos with --path-column."
    )


def _label_columns(table: Table, free: list[int]) -> list[int]:
    for known in (headings.LABEL, headings.OTHER_LABEL):
        if len(found := [n for n in table.known(known) if n in free]) > 1:
            raise PipelineError(
                f"In {table.file}, the label could be any of the columns {table.names(found)}. "
                "Choose one with --label-column."
            )
        if found:
            return found
    if not table.has_header and len(free) == 1:
        return free
    if table.has_header and (found := one_hot_columns(table, free)):
        return found
    if not free:
        raise NoLabels(f"{table.file} has no label column. Add one, headed label.")
    unknown = "no label column that we know" if table.has_header else "no header"
    raise NoLabels(
        f"{table.file} has {unknown}. Pass --label-column with one of {table.names(free)}."
    )
