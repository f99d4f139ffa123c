"""Write predictions as CSV, JSON lines or Parquet, as they arrive."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from cache.errors import PipelineError
from stages.models.prediction import FIELDS
from stages.serve.outputs import replacing_own
from stages.spreadsheet import write_csv

SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "label": pa.string(),
        "confidence": pa.float32(),
        "novelty": pa.float32(),
        "unsure": pa.bool_(),
        "top_labels": pa.list_(pa.string()),
        "top_confidences": pa.list_(pa.float32()),
        "labels": pa.list_(pa.string()),
    }
)
ROWS_PER_GROUP = 16384
LONGEST_LINE = 2**20
_FURTHER_COLUMN = re.compile(r"labels|(label|confidence)_\d+")


Row = dict[str, Any]  # Some fields of a prediction.


class Format(NamedTuple):
    write: Callable[[Path, Iterable[Row]], None]
    is_ours: Callable[[Path], bool]


def write_table(path: Path, rows: Iterable[Row]) -> None:
    """The path is checked before the first row is asked for."""
    if (kind := FORMATS.get(path.suffix.lower())) is None:
        raise PipelineError(f"--out {path} must end in one of {', '.join(FORMATS)}.")
    with replacing_own(path, kind.is_ours) as partial:
        kind.write(partial, rows)


def _are_our_fields(names: list[str]) -> bool:
    return names in (list(FIELDS), SCHEMA.names)


def _write_jsonl(path: Path, rows: Iterable[Row]) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def _is_our_jsonl(path: Path) -> bool:
    with suppress(ValueError, TypeError):
        return _are_our_fields(list(json.loads(_first_line(path))))
    return False


def _write_csv(path: Path, rows: Iterable[Row]) -> None:
    write_csv(path, map(_flattened, rows))


def _flattened(row: Row) -> Row:
    """Several labels share a cell, as they do in a table that `embed` reads."""
    cells = {name: row[name] for name in FIELDS[:5]}
    if "labels" in row:
        cells["labels"] = ";".join(row["labels"])
    for rank, pair in enumerate(zip(row["top_labels"], row["top_confidences"], strict=True), 1):
        if rank > 1:
            cells[f"label_{rank}"], cells[f"confidence_{rank}"] = pair
    return cells


def _is_our_csv(path: Path) -> bool:
    names = _first_line(path).replace('"', "").split(",")
    return names[:5] == list(FIELDS[:5]) and all(map(_FURTHER_COLUMN.fullmatch, names[5:]))


def _write_parquet(path: Path, rows: Iterable[Row]) -> None:
    records = iter(rows)
    group = list(islice(records, ROWS_PER_GROUP))
    schema = pa.schema(map(SCHEMA.field, group[0] if group else FIELDS))
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        while group:
            writer.write_table(pa.Table.from_pylist(group, schema))
            group = list(islice(records, ROWS_PER_GROUP))


def _is_our_parquet(path: Path) -> bool:
    with suppress(pa.ArrowException):
        return _are_our_fields(pq.read_schema(path).names)
    return False


def _first_line(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(LONGEST_LINE).strip()


FORMATS = {
    ".csv": Format(_write_csv, _is_our_csv),
    ".jsonl": Format(_write_jsonl, _is_our_jsonl),
    ".parquet": Format(_write_parquet, _is_our_parquet),
}
