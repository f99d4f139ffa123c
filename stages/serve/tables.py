"""Write predictions as CSV, JSON lines or Parquet, as they arrive."""

import csv
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from cache.errors import PipelineError
from stages.models.prediction import Prediction
from stages.serve.outputs import replacing_own

SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "label": pa.string(),
        "confidence": pa.float32(),
        "novelty": pa.float32(),
        "unsure": pa.bool_(),
        "top_labels": pa.list_(pa.string()),
        "top_confidences": pa.list_(pa.float32()),
    }
)
ROWS_PER_GROUP = 16384
LONGEST_LINE = 2**20
FORMULA_STARTS = ("=", "+", "-", "@")


class Format(NamedTuple):
    write: Callable[[Path, Iterable[Prediction]], None]
    is_ours: Callable[[Path], bool]


def write_table(path: Path, rows: Iterable[Prediction]) -> None:
    """The path is checked before the first row is asked for."""
    if (kind := FORMATS.get(path.suffix.lower())) is None:
        raise PipelineError(f"--out {path} must end in one of {', '.join(FORMATS)}.")
    with replacing_own(path, kind.is_ours) as partial:
        kind.write(partial, rows)


def json_line(row: Prediction) -> str:
    return json.dumps({name: getattr(row, name) for name in SCHEMA.names})


def _write_jsonl(path: Path, rows: Iterable[Prediction]) -> None:
    with path.open("w") as file:
        file.writelines(json_line(row) + "\n" for row in rows)


def _is_our_jsonl(path: Path) -> bool:
    with suppress(ValueError, TypeError):
        return list(json.loads(_first_line(path))) == SCHEMA.names
    return False


def _write_csv(path: Path, rows: Iterable[Prediction]) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for number, row in enumerate(rows):
            if number == 0:
                writer.writerow(_csv_header(len(row.top_labels)))
            rivals = chain(*zip(row.top_labels[1:], row.top_confidences[1:], strict=True))
            cells = row.path, row.label, row.confidence, row.novelty, row.unsure, *rivals
            writer.writerow(map(_csv_cell, cells))


def _csv_header(top_k: int) -> list[str]:
    rivals = (f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("label", "confidence"))
    return [*SCHEMA.names[:5], *rivals]


def _csv_cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS):
        return f"'{value}"
    return round(value, 6) if isinstance(value, float) else value


def _is_our_csv(path: Path) -> bool:
    names = _first_line(path).replace('"', "").split(",")
    return names == _csv_header(sum(name.startswith("label") for name in names))


def _write_parquet(path: Path, rows: Iterable[Prediction]) -> None:
    records = map(asdict, rows)
    with pq.ParquetWriter(path, SCHEMA, compression="zstd") as writer:
        while group := list(islice(records, ROWS_PER_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, SCHEMA))


def _is_our_parquet(path: Path) -> bool:
    with suppress(pa.ArrowException):
        return pq.read_schema(path).names == SCHEMA.names
    return False


def _first_line(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(LONGEST_LINE).strip()


FORMATS = {
    ".csv": Format(_write_csv, _is_our_csv),
    ".jsonl": Format(_write_jsonl, _is_our_jsonl),
    ".parquet": Format(_write_parquet, _is_our_parquet),
}
