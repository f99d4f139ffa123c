"""Each row's labels: from one cell, which may hold several, or from one-hot columns."""

import ast
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import compress

from cache.errors import PipelineError
from stages.console import note
from stages.data.datasets.model import Labels
from stages.data.datasets.names import plain
from stages.data.datasets.own.entries import UNLABELLED_NAMES, label_set, refuse
from stages.data.datasets.own.tables.table import Table, as_text

WORDS_FOR_NUMBERS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": 0}
LIST_SEPARATORS = (";", "|")  # Rare in a class's name.
WORD_SEPARATORS = (",", "/", "+", " ")  # Common in one.
NO_SEPARATOR = "none"


def read_labels(table: Table, positions: Sequence[int], separator: str | None) -> list[Labels]:
    if len(positions) > 1:
        return _one_hot(table, positions)
    cells = table.columns[positions[0]]
    lists = {cell: _as_list(cell) for cell in dict.fromkeys(cells) if cell}
    if separator is None:
        texts = [cell for cell, items in lists.items() if items is None]
        separator = _find_separator(table, table.header[positions[0]], texts)

    def names(cell: str) -> list[str]:
        if (items := lists[cell]) is not None:
            return items
        return [cell] if separator in ("", NO_SEPARATOR) else cell.split(separator)

    labels = {cell: label_set(names(cell)) for cell in lists}
    return [labels.get(cell) for cell in cells]


def one_hot_columns(table: Table, free: Sequence[int]) -> list[int]:
    """The columns that are mostly 0, 1 or -1 for "uncertain", if there are several."""

    def is_ticked(cells: Sequence[str]) -> bool:
        numbers = [_number(cell) for cell in cells if cell]
        return sum(number in (-1, 0, 1) for number in numbers) > len(numbers) * 2 / 3

    found = [n for n in free if is_ticked(table.columns[n])]
    return found if len(found) > 1 else []


def _one_hot(table: Table, positions: Sequence[int]) -> list[Labels]:
    refuse(
        table.file,
        "one-hot cells that are neither 0 nor 1",
        [
            f"{place} ({table.header[n]} is {cell!r})"
            for n in positions
            for place, cell in zip(table.places, table.columns[n], strict=True)
            if _number(cell) not in (0, 1)
        ],
        "Change them, or list the label columns as --label-column A,B,C.",
    )
    names = [table.header[n] for n in positions]

    def labels(row: tuple[str, ...]) -> Labels:
        ticked = label_set(compress(names, map(_number, row)))
        if not ticked:
            return () if all(row) else None
        return None if any(name.lower() in UNLABELLED_NAMES for name in ticked) else ticked

    rows = list(zip(*(table.columns[n] for n in positions), strict=True))
    known = {row: labels(row) for row in set(rows)}
    return [known[row] for row in rows]


@lru_cache(maxsize=256)
def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return WORDS_FOR_NUMBERS.get(cell.lower())


def _as_list(cell: str) -> list[str] | None:
    """The items of a cell that JSON or Python wrote from a list."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    try:
        return list(map(as_text, ast.literal_eval(cell)))
    except (ValueError, SyntaxError, TypeError):
        return None


def _find_separator(table: Table, heading: str, cells: Collection[str]) -> str:
    """The separator of several labels, or "" if every cell is one. Refuses if in doubt."""
    alone = set(cells)
    for separator in LIST_SEPARATORS + WORD_SEPARATORS:
        parts = {cell: label_set(cell.split(separator)) for cell in cells}
        if not (joined := [cell for cell in cells if len(parts[cell]) > 1]):
            continue
        uses = Counter(part for names in parts.values() for part in names)
        if separator in LIST_SEPARATORS:
            if any(alone.intersection(parts[cell]) for cell in joined):
                return separator
            doubtful = joined if max(uses.values()) > 1 else []
            if not doubtful:
                note(f"Taking {joined[0]!r} for one class. To split it, pass --label-separator.")
        else:
            # Tags make more combinations than there are tags, and of differing lengths.
            are_tags = len(uses) < len(cells) and len(set(map(len, parts.values()))) > 1
            doubtful = [cell for cell in joined if alone.issuperset(parts[cell])]
            doubtful = doubtful or (joined if are_tags or plain(heading) == "tags" else [])
        if doubtful:
            raise PipelineError(
                f"In {table.file}, {doubtful[0]!r} could be one class or several labels. Pass "
                f'--label-separator "{separator}" to split such cells, or --label-separator '
                f"{NO_SEPARATOR} to keep them whole."
            )
    return ""
