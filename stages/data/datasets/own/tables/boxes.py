"""Boxes in a table: as four columns, or as one column of lists."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from stages.console import note
from stages.data.datasets.names import plain
from stages.data.datasets.own.entries import refuse
from stages.data.datasets.own.tables.table import Table

CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
SIZES = (("x", "y", "w", "h"), ("x", "y", "width", "height"), ("left", "top", "width", "height"))
LISTS = ("bbox", "bboxes", "box", "boxes")
HUGGING_FACE_LIST = "objectsbbox"

Box = Sequence[float]


class BoxColumns(NamedTuple):
    positions: Sequence[int]
    has_sizes: bool | None  # Whether the last two numbers are a size. None if nothing says.


def find_box_columns(table: Table) -> BoxColumns | None:
    names = list(map(plain, table.header))
    # `bbox_width` is the box's, even beside the photo's `width`.
    position = {name: n for n, name in enumerate(names)}
    position |= {m[1]: n for n, name in enumerate(names) if (m := re.match(r"b?box(.+)", name))}
    for headings in CORNERS + SIZES:
        if all(heading in position for heading in headings):
            return BoxColumns([position[heading] for heading in headings], headings in SIZES)
    if HUGGING_FACE_LIST in position:
        return BoxColumns([position[HUGGING_FACE_LIST]], True)
    return next((BoxColumns([position[name]], None) for name in LISTS if name in position), None)


def read_boxes(table: Table, columns: BoxColumns) -> list[list[Box]]:
    """Each row's boxes as corners. There are none if the numbers could mean something else."""
    cells = zip(*(table.columns[n] for n in columns.positions), strict=True)
    rows = list(map(_quadruples, cells))
    faulty = [place for place, row in zip(table.places, rows, strict=True) if row is None]
    cure = f"Write numbers as 1200.5, or rename {table.names(columns.positions)} to have no boxes."
    refuse(table.file, "boxes that are not four numbers", faulty, cure)
    if doubt := _doubt([box for row in rows for box in row or ()], columns.has_sizes):
        note(f"Not reading the boxes in {table.file}, which {doubt}.")
        return [[] for _ in rows]

    def corners(x: float, y: float, third: float, fourth: float) -> Box:
        return (
            (x, y, third, fourth) if columns.has_sizes is False else (x, y, x + third, y + fourth)
        )

    boxes = [[corners(*box) for box in row or ()] for row in rows]
    inverted = [
        place
        for place, row in zip(table.places, boxes, strict=True)
        if any(x1 < x0 or y1 < y0 for x0, y0, x1, y1 in row)
    ]
    refuse(table.file, "boxes that end before they start", inverted, "Swap their corners.")
    return [list(filter(_has_area, row)) for row in boxes]


def _quadruples(cells: Sequence[str]) -> list[Box] | None:
    texts = re.findall(r"[^\s,;\[\]()]+", cells[0]) if len(cells) == 1 else cells
    try:
        numbers = [float(text) for text in texts if text not in ("", "NA")]
    except ValueError:
        return None
    numbers = list(filter(math.isfinite, numbers))
    return None if len(numbers) % 4 else [numbers[n : n + 4] for n in range(0, len(numbers), 4)]


def _has_area(box: Box) -> bool:
    return box[0] < box[2] and box[1] < box[3]


def _doubt(boxes: list[Box], has_sizes: bool | None) -> str | None:
    boxes = list(filter(any, boxes))
    if boxes and max(map(max, boxes)) <= 1:
        return "are fractions of the photo. Give them in pixels"
    if boxes and has_sizes is None and all(map(_has_area, boxes)):
        return "could end in a corner or a size. Use the columns xmin, ymin, xmax and ymax"
    return None
