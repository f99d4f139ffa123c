"""A table as text, whatever its format was."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from cache.errors import PipelineError
from stages.data.datasets.files import is_photo_name
from stages.data.datasets.model import ReadOptions, Split
from stages.data.datasets.names import plain
from stages.data.datasets.own.entries import NoLabels
from stages.data.datasets.own.tables.headings import LABEL, OTHER_LABEL, PATH, PATH_IDS

MAX_TITLE_LINES = 20
N_ROWS_SAMPLED = 200

Row = Sequence[str]


@dataclass(frozen=True)
class Table:
    file: Path
    header: Sequence[str]
    columns: Sequence[Sequence[str]]
    places: Sequence[str]  # Where each row is, such as "line 7".
    split: Split | None = None  # That of all the rows, if the sheet or file is named for one.
    has_header: bool = True  # If not, the headings are "1", "2" and so on.

    def position(self, heading: str) -> int | None:
        """The column with exactly this heading, or else with it but for case and punctuation."""
        alike = [n for n, name in enumerate(self.header) if plain(name) == plain(heading)]
        exact = [n for n in alike if self.header[n] == heading]
        return exact[0] if len(exact) == 1 else self._only(alike)

    def known(self, headings: Sequence[str]) -> list[int]:
        """The columns that have one of our headings, in the order of those."""
        names = list(map(plain, self.header))
        found = [self._only([n for n, name in enumerate(names) if name == h]) for h in headings]
        return [n for n in found if n is not None]

    def _only(self, alike: list[int]) -> int | None:
        if len(alike) > 1:
            raise PipelineError(
                f"{self.file} has two columns named {self.header[alike[0]]}. Rename one."
            )
        return alike[0] if alike else None

    def without_empty_rows(self, positions: Sequence[int]) -> "Table":
        """Leave out the rows that have nothing in these columns."""
        kept = list(map(any, zip(*(self.columns[n] for n in positions), strict=True)))
        columns = [list(compress(cells, kept)) for cells in self.columns]
        return replace(self, columns=columns, places=list(compress(self.places, kept)))

    def names(self, positions: Sequence[int] | None = None) -> str:
        chosen = range(len(self.header)) if positions is None else positions
        return ", ".join(repr(self.header[n]) for n in chosen if self.header[n])


def as_text(value: object) -> str:
    """A typed cell as a CSV file would have it. Lists are written as JSON."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return "" if math.isnan(value) else str(value).removesuffix(".0")
        case list():
            return json.dumps(value, ensure_ascii=False, default=str)
    return str(value).strip()


def heading_score(row: Row, options: ReadOptions) -> int:
    """2 if a row has headings for both the photo and its label, 1 for either, or else 0."""
    names = set(map(plain, row)) - {""}
    paths = [plain(options.path_column)] if options.path_column else PATH + PATH_IDS
    labels = [plain(options.label_column)] if options.label_column else LABEL + OTHER_LABEL
    if len(names) < 2 or any(map(is_photo_name, row)):
        return 0
    return (not names.isdisjoint(paths)) + (not names.isdisjoint(labels))


def from_rows(file: Path, rows: dict[str, Row], options: ReadOptions) -> Table:
    """The table in a grid of cells, by place, which may have titles above it or no header."""
    rows = {place: row for place, row in rows.items() if any(row)}
    if not rows:
        raise NoLabels(f"{file} is empty. Give it the header path,label and a row for each photo.")
    start, has_header = _start(list(rows.values())[:N_ROWS_SAMPLED], options)
    body = list(rows.items())[start:]
    if has_header:
        header = body[0][1]
        body = [(place, row) for place, row in body if row != header]
    else:
        header = [str(n + 1) for n in range(_usual_width([row for _, row in body]))]
    width = len(header)
    if long := next((place for place, row in body if any(row[width:])), None):
        raise PipelineError(
            f"Cannot read {long} of {file}: it has more cells than the table's {width}. Put "
            "double quotes around any cell that holds the separator."
        )
    columns = [[row[n] if n < len(row) else "" for _, row in body] for n in range(width)]
    return Table(file, header, columns, [place for place, _ in body], has_header=has_header)


def _start(rows: list[Row], options: ReadOptions) -> tuple[int, bool]:
    """The first row below any titles, and whether it is a header."""
    top = rows[: MAX_TITLE_LINES + 1]
    first_photo = next((n for n, row in enumerate(top) if any(map(is_photo_name, row))), len(top))
    scores = [heading_score(row, options) for row in top]
    if 2 in scores:
        return scores.index(2), True
    width = _usual_width(rows)
    wide = [n for n, row in enumerate(top) if _width(row) >= width and sum(map(bool, row)) > 1]
    start = min([*wide, first_photo]) if wide or first_photo < len(top) else 0
    if start == first_photo:
        return start, False
    # A row is data, not a header, if a cell recurs in its column or it starts with an id.
    first, below = rows[start], [row for row in rows[start + 1 :] if row != rows[start]]
    recurs = any(a and a == b for row in below for a, b in zip(first, row, strict=False))
    return start, bool(scores[start]) or first_photo < len(top) or not (recurs or _has_id(first))


def _has_id(row: Row) -> bool:
    return sum(map(str.isdigit, row[0])) > 2 or row[0].isdigit()


def _width(row: Row) -> int:
    return max((n + 1 for n, cell in enumerate(row) if cell), default=0)


def _usual_width(rows: list[Row]) -> int:
    """Leaves out rows of one cell, which are titles or photos with no label yet."""
    widths = Counter(width for width in map(_width, rows) if width > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)
