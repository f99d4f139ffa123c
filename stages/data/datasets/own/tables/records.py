"""Tables of JSON records, one to a line or in a list."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cache.errors import PipelineError
from stages.data.datasets.own.entries import NoLabels
from stages.data.datasets.own.tables.table import Table, as_text
from stages.data.datasets.own.tables.text import read_text

LINES_SUFFIXES = (".jsonl", ".ndjson")
EXAMPLE = '{"path": "a.jpg", "label": "cat"}'


def read_json_lines(file: Path) -> Table:
    records = {}
    for number, line in enumerate(read_text(file).split("\n"), 1):
        try:
            if line.strip():
                records[f"line {number}"] = json.loads(line)
        except json.JSONDecodeError as error:
            raise PipelineError(
                f"Line {number} of {file} is not valid JSON: {error.msg}. Write one whole record "
                f"to a line, such as {EXAMPLE}."
            ) from error
    return _table(file, records)


def read_json(file: Path, content: object) -> Table:
    if not isinstance(content, list):
        raise NoLabels(f"{file} is neither a COCO file nor a list of records such as {EXAMPLE}.")
    return _table(file, {f"record {number}": item for number, item in enumerate(content, 1)})


def _table(file: Path, records: dict[str, Any]) -> Table:
    if not records:
        raise NoLabels(f"{file} is empty. Give it a record for each photo, such as {EXAMPLE}.")
    for place, record in records.items():
        if not isinstance(record, dict):
            raise PipelineError(f"{file} has no record at {place}. Write one such as {EXAMPLE}.")
    rows = [dict(_fields(record)) for record in records.values()]
    header = list(dict.fromkeys(name for row in rows for name in row))
    return Table(file, header, [[row.get(name, "") for row in rows] for name in header], [*records])


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested fields are named as `objects.bbox`."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, as_text(value)
