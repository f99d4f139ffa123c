"""Tables in text files: CSV, TSV, and lists with spaces between their columns."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from cache.errors import PipelineError
from stages.data.datasets.files import PHOTO_SUFFIXES, is_photo_name
from stages.data.datasets.model import ReadOptions
from stages.data.datasets.names import split_named
from stages.data.datasets.own.tables.table import (
    N_ROWS_SAMPLED,
    Row,
    Table,
    from_rows,
    heading_score,
)

SPACES = " "
SEPARATORS = (",", "\t", ";", "|", SPACES)
# A photo's name, which may hold spaces, or else one word; and then the rest of the line.
FIRST_CELL = re.compile(
    rf"(.*?(?:{'|'.join(map(re.escape, PHOTO_SUFFIXES))})(?!\S)|\S*)\s*(.*)", re.IGNORECASE
)


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise PipelineError(
            f"{file} is not UTF-8 text. Save it as UTF-8, which Excel calls CSV UTF-8. A workbook "
            "must be named *.xlsx, and a Parquet file *.parquet."
        ) from error
    except OSError as error:
        raise PipelineError(f"Cannot read {file}: {error.strerror}.") from error


def read_text_table(file: Path, options: ReadOptions) -> Table:
    lines = list(io.StringIO(read_text(file)))
    separator = max(SEPARATORS, key=lambda one: _fit(lines[:N_ROWS_SAMPLED], one, options))
    if separator == SPACES:
        rows = {f"line {number}": row for number, row in enumerate(_spaced(lines), 1)}
    else:
        rows = dict(_separated(file, lines, separator))
    return from_rows(file, rows, options)


def _fit(lines: list[str], separator: str, options: ReadOptions) -> tuple[bool, bool, bool]:
    """How well a separator does: it should bring out a header, or photos' names, or any cells."""
    if separator == SPACES:
        rows = _spaced(lines)
    else:
        shortened = (line[: csv.field_size_limit()] for line in lines)
        rows = [
            _cells(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            for line in shortened
        ]
    split = [row for row in rows if len(row) > 1]
    has_header = any(heading_score(row, options) == 2 for row in split)
    is_usual = len(split) * 2 > sum(map(any, rows))
    has_names = sum(any(map(is_photo_name, row)) for row in split) * 2 >= len(split)
    return has_header, is_usual and has_names, is_usual


def _cells(record: list[str]) -> Row:
    return [cell.strip() for cell in record]


def _separated(file: Path, lines: list[str], separator: str) -> Iterator[tuple[str, Row]]:
    # A title need not be valid CSV.
    n_titles = next((n for n, line in enumerate(lines) if separator in line), 0)
    reader = csv.reader(lines[n_titles:], delimiter=separator, skipinitialspace=True, strict=True)
    number = n_titles + 1
    try:
        for record in reader:
            yield f"line {number}", _cells(record)
            number = n_titles + reader.line_num + 1
    except csv.Error as error:
        raise PipelineError(
            f"Cannot read line {number} of {file}: {error}. Put double quotes around any cell "
            "that holds the separator, and check that every quotation mark is closed."
        ) from error


def _spaced(lines: list[str]) -> list[Row]:
    """One space is part of a label such as `Fish Crow`, unless every line has a third column."""
    pairs = [found.groups() for line in lines if (found := FIRST_CELL.match(line.strip()))]
    rests = [rest.split() for _, rest in pairs if rest]
    has_third = len(set(map(len, rests))) == 1 and all(
        split_named(rest[-1]) or rest[-1].isdigit() for rest in rests[1:]
    )
    gap = r"\s+" if has_third and len(rests) > 1 else r"\s{2,}|\t"
    return [[first, *re.split(gap, rest)] if rest else [first] for first, rest in pairs]
