"""A CSV or TSV file of paths and labels."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cache.errors import PipelineError
from stages.data.datasets.model import Dataset
from stages.data.datasets.names import safe_name
from stages.data.datasets.rows import Row, check_header, find_columns, to_photos

SEPARATORS = ",\t;|"
MAX_TITLE_LINES = 20


def load_text_table(table: Path, root: Path) -> Dataset:
    try:
        text = table.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise PipelineError(
            f"{table} is not UTF-8 text. Save it as CSV UTF-8, or as Parquet named *.parquet."
        ) from error
    except OSError as error:
        raise PipelineError(f"Cannot read {table}: {error.strerror}.") from error
    photos = to_photos(table, _rows(table, list(io.StringIO(text))), root)
    return Dataset(safe_name(table.stem), root, photos, framing="whole")


def _rows(table: Path, lines: list[str]) -> Iterator[Row]:
    line = 1
    try:
        n_title_lines, separator = _find_header(table, lines)
        reader = csv.reader(
            lines[n_title_lines:], delimiter=separator, skipinitialspace=True, strict=True
        )
        header = [cell.strip() for cell in next(reader)]
        columns = find_columns(header)
        check_header(table, header, columns)
        line = n_title_lines + reader.line_num + 1
        for record in reader:
            cells = [cell.strip() for cell in record] + [""] * (len(header) - len(record))
            values = {column: cells[index] for column, index in columns.items()}
            if any(cells[len(header) :]):
                raise csv.Error(f"it has more cells than the header's {len(header)}")
            if any("\n" in value for value in values.values()):
                raise csv.Error("a cell runs on into the next line")
            if any(cells) and cells != header:
                yield Row(f"line {line}", **values)
            line = n_title_lines + reader.line_num + 1
    except csv.Error as error:
        raise PipelineError(
            f"Cannot read line {line} of {table}: {error}. Put double quotes around any cell "
            "that holds the separator, and check that every quotation mark is closed."
        ) from error


def _find_header(table: Path, lines: list[str]) -> tuple[int, str]:
    """The first line that names a path and a label, and the separator that makes it do so."""
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES + 1)):
        for separator in SEPARATORS:
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if find_columns(header).keys() >= {"path", "label"}:
                return number, separator
    start = next((line.strip() for line in lines if line.strip()), "")
    raise PipelineError(
        f"{table} has no header that names the columns path and label; it starts {start[:80]!r}. "
        "Make the first line path,label or path,label,split,group."
    )
