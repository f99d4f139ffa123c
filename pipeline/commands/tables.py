"""Plain, aligned tables for standard output."""

import json
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stages.models.results import Results, Row

MAX_ROWS = 60


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [list(map(_printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_sentences(sentences: Sequence[str]) -> None:
    for sentence in sentences:
        print(textwrap.fill(_printable(sentence), 100, initial_indent="- ", subsequent_indent="  "))


def print_results(results: "Results", as_json: bool) -> None:
    if as_json:
        print(json.dumps(results))
        return
    print_table([(name, f"{value:6.2f}") for name, value in results.items()])
    tables = {"classes": results.classes, "groups": results.groups, "folds": results.folds}
    for name, rows in tables.items():
        if rows:
            _print_figures(rows, f"{results.folder / name}.csv")
    if results.classes:
        print("\nIn brackets are 95% intervals, which allow for groups.")
    if len(results.groups) == 1:
        print("The photos are of one group, so the figures hold for that group alone.")


def _print_figures(rows: list["Row"], file: str) -> None:
    """Of many rows, the weakest."""
    key, *others = rows[0]
    figures = [name for name in others if f"{name}_low" in others]
    print()
    if len(rows) > MAX_ROWS:
        print(f"The weakest {MAX_ROWS // 3} of {len(rows):,}. {file} has them all.")
        telling = "f1" if "f1" in figures else figures[0]
        rows = sorted(rows, key=lambda row: (not row["count"], row[telling] or 0))[: MAX_ROWS // 3]
    lines = [
        (str(row[key]), f"{row['count']:5}", *(_figure(row, name) for name in figures))
        for row in rows
    ]
    print_table([(key, "count", *figures), *lines])


def _figure(row: "Row", name: str) -> str:
    if row[name] is None:
        return "  -"
    return f"{row[name]:3.0f} ({row[f'{name}_low']:.0f} to {row[f'{name}_high']:.0f})"


def _printable(text: str) -> str:
    """Control characters in users' names are shown as escapes, never sent to the terminal."""
    return text if text.isprintable() else ascii(text)[1:-1]
