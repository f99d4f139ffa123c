"""Tables in Excel workbooks."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.datasets.files import is_photo_name
from stages.data.datasets.model import ReadOptions
from stages.data.datasets.names import split_in
from stages.data.datasets.own.tables.table import (
    MAX_TITLE_LINES,
    Row,
    Table,
    as_text,
    from_rows,
    heading_score,
)

SUFFIXES = (".xlsx", ".xlsm")


def read_workbook(file: Path, options: ReadOptions) -> list[Table]:
    """The one sheet that lists photos, or one for each split."""
    sheets = {sheet.title: _rows(sheet) for sheet in _visible_sheets(file)}
    scores = {
        title: _score(rows, options)
        for title, rows in sheets.items()
        if any(map(any, rows.values()))
    }
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if others := [title for title in scores if title not in best]:
        note(f"Reading the sheet(s) {some(best)} of {file}, and not {some(others)}.")
    if len(best) < 2:
        return [from_rows(file, sheets[best[0]] if best else {}, options)]
    if not all(map(split_in, best)):
        raise PipelineError(
            f"{file} has several sheets that could hold the labels: {some(best)}. Hide all but "
            "one, or name them train, val and test."
        )
    return [replace(from_rows(file, sheets[t], options), split=split_in(t)) for t in best]


def _visible_sheets(file: Path) -> list[Any]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            book = openpyxl.load_workbook(file, data_only=True)
    except Exception as error:  # Damage shows as an error of zipfile, XML or openpyxl's models.
        raise PipelineError(
            f"Cannot read {file} as a workbook: {error}. Save it again as .xlsx, with no password."
        ) from error
    return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _rows(sheet: Any) -> dict[str, Row]:
    rows = [list(map(_shown, row)) for row in sheet.iter_rows(min_row=1, min_col=1)]
    for merged in sheet.merged_cells.ranges:  # A label may be written once for many rows.
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return {f"{sheet.title} row {number}": row for number, row in enumerate(rows, 1)}


def _shown(cell: Any) -> str:
    """Excel stores `007` as 7, with the format `000`."""
    if cell.data_type == "e":  # Such as the #N/A of a look-up that found no label.
        return ""
    text = as_text(cell.value)
    is_padded = text.isdigit() and set(cell.number_format) == {"0"}
    return text.zfill(len(cell.number_format)) if is_padded else text


def _score(rows: dict[str, Row], options: ReadOptions) -> tuple[int, bool]:
    top = [row for row in rows.values() if any(row)][: MAX_TITLE_LINES + 2]
    has_names = any(is_photo_name(cell) for row in top for cell in row)
    return max(heading_score(row, options) for row in top), has_names
