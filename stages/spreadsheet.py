"""CSV that a spreadsheet opens as it was meant."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(
    path: Path, rows: Iterable[Mapping[str, object]], headings: Sequence[str] = ()
) -> None:
    """Without `headings`, they are the first row's keys."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        if headings:
            writer.writerow(headings)
        for row in rows:
            if not headings:
                writer.writerow(headings := list(row))
            writer.writerow(_cell(row[heading]) for heading in headings)


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS):
        return f"'{value}"
    return round(value, 6) if isinstance(value, float) else value
