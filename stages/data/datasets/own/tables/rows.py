"""From a table's rows to photos."""

from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path

from stages.console import note, some
from stages.data.datasets.files import is_photo_name
from stages.data.datasets.masks import read_mask
from stages.data.datasets.model import Labels, Mask, Photo, ReadOptions, Split
from stages.data.datasets.names import split_named
from stages.data.datasets.own.entries import Entry, NoLabels, annotations_of, merge, refuse
from stages.data.datasets.own.finder import Finder
from stages.data.datasets.own.tables.boxes import read_boxes
from stages.data.datasets.own.tables.columns import Columns, choose_columns, describe
from stages.data.datasets.own.tables.labels import read_labels
from stages.data.datasets.own.tables.table import Table

MASK_SEPARATOR = ";"
SPLIT_CURE = "Write train, val or test in every row, or in none to have splits made."


def read_tables(
    source: Path, tables: Sequence[Table], finder: Finder, options: ReadOptions
) -> list[Photo]:
    """The photos in the tables of one source: a file, or a folder of Parquet files."""
    chosen = [(table, choose_columns(table, options)) for table in tables]
    for message in dict.fromkeys(describe(*pair) for pair in chosen):
        if message:
            note(message)
    entries = [entry for pair in chosen for entry in _entries(*pair, finder, options)]
    if all(photo.labels is None for _, photo in entries):
        raise NoLabels(f"{source} has no labelled rows. Add one for each photo.")
    if any(photo.split for _, photo in entries):
        unsplit = [
            where for where, photo in entries if not photo.split and photo.labels is not None
        ]
        refuse(source, "rows of no split", unsplit, SPLIT_CURE)
    is_row_per_thing = options.label_separator is not None or any(c.boxes for _, c in chosen)
    cure = (
        "Keep one row for each photo. If each row gives one of a photo's several labels, pass "
        '--label-separator ";".'
    )
    return merge(source, entries, cure, add_up=is_row_per_thing)


def _entries(table: Table, columns: Columns, finder: Finder, options: ReadOptions) -> list[Entry]:
    used = [n for positions in columns.roles().values() for n in positions]
    table = table.without_empty_rows(used)
    _check_cells(table, columns, used)

    def cells(position: int | None) -> Sequence[str]:
        return [""] * len(table.places) if position is None else table.columns[position]

    labels = read_labels(table, columns.labels, options.label_separator)
    splits = _splits(table, cells(columns.split), labels)
    paths = finder.find(cells(columns.path), table.file)
    masks = _masks(table, cells(columns.mask), finder.excluding(paths))
    boxes = read_boxes(table, columns.boxes) if columns.boxes else [[]] * len(paths)
    truths = map(annotations_of, boxes, masks)
    groups = [cell or None for cell in cells(columns.group)]
    entries = list(map(Entry, table.places, map(Photo, paths, labels, splits, groups, truths)))
    return _without_remarks(table, entries, finder)


def _without_remarks(table: Table, entries: list[Entry], finder: Finder) -> list[Entry]:
    """A row with no label that names no photo is a total or a footnote."""
    remarks = {
        where: f"{where} ({photo.path!r})"
        for where, photo in entries
        if photo.labels is None and not is_photo_name(photo.path) and not finder.has(photo.path)
    }
    if remarks:
        note(f"Leaving out rows of {table.file} with no photo or label: {some(remarks.values())}")
    return [entry for entry in entries if entry.where not in remarks]


def _check_cells(table: Table, columns: Columns, used: list[int]) -> None:
    def places(position: int, is_faulty: Callable[[str], bool]) -> list[str]:
        return list(compress(table.places, map(is_faulty, table.columns[position])))

    broken = [place for n in used for place in places(n, lambda cell: "\n" in cell)]
    cure = "Remove the line break, or close the quotation mark before it."
    refuse(table.file, "a cell that runs on into the next line", broken, cure)
    pathless = places(columns.path, lambda cell: not cell)
    refuse(table.file, "no path", pathless, "Fill it in or delete the row.")


def _splits(table: Table, cells: Sequence[str], labels: list[Labels]) -> list[Split | None]:
    if not any(cells):
        return [table.split] * len(cells)
    unknown = [
        f"{place} ({cell!r})"
        for place, cell, label in zip(table.places, cells, labels, strict=True)
        if not split_named(cell) and label is not None
    ]
    refuse(table.file, "a missing or unknown split", unknown, SPLIT_CURE)
    return list(map(split_named, cells))


def _masks(table: Table, cells: Sequence[str], finder: Finder) -> list[Mask | None]:
    rows = [[name.strip() for name in cell.split(MASK_SEPARATOR) if name.strip()] for cell in cells]
    paths = iter(finder.find([name for row in rows for name in row], table.file))
    files = ([finder.root / next(paths) for _ in row] for row in rows)
    return [Mask(row[0], read_mask, tuple(row[1:])) if row else None for row in files]
