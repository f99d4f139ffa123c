"""Tables in Parquet files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cache.errors import PipelineError
from stages.data.datasets.own.tables.table import Table, as_text

WITHHELD = -1  # Hugging Face's class number for a photo whose label is not published.


def is_parquet(name: str) -> bool:
    return name.lower().endswith((".parquet", ".pq"))


@contextmanager
def opened(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file) as parquet:
            yield parquet
    except (OSError, pa.ArrowException) as error:
        raise PipelineError(
            f"Cannot read {file} as a Parquet table: {error} "
            "Check that it is whole, and that it is not a Git LFS pointer."
        ) from error


def bytes_columns(schema: pa.Schema) -> dict[str, str]:
    """The columns of plain bytes or of structures with bytes, each with the name of its bytes."""
    kinds = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    return {
        column.name: field.name
        for column in schema
        for field in column.flatten()
        if any(is_kind(field.type) for is_kind in kinds)
    }


def read_parquet(file: Path) -> Table:
    """Every column but those of bytes and embeddings, with class numbers turned into names."""
    with opened(file) as parquet:
        schema = parquet.schema_arrow
        stored = bytes_columns(schema)
        names = [f.name for f in schema if f.name not in stored and not _is_embedding(f)]
        table = parquet.read(names).flatten()
        places = [f"row {number + 1}" for number in range(parquet.metadata.num_rows)]
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    columns = []
    for name, values in zip(table.column_names, table.columns, strict=True):
        classes = _class_names(features, name)
        columns.append([as_text(_named(value, classes)) for value in values.to_pylist()])
    return Table(file, table.column_names, columns, places)


def _is_embedding(field: pa.Field) -> bool:
    is_list = pa.types.is_nested(field.type) and hasattr(field.type, "value_type")
    return (
        is_list and pa.types.is_floating(field.type.value_type) and "box" not in field.name.lower()
    )


def _class_names(features: dict[str, Any], column: str) -> dict[int, str | None]:
    """The name of each class number, if Hugging Face's library wrote the file."""
    feature: Any = features
    for part in column.split("."):
        feature = feature.get(part, {})
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    names = feature.get("names")
    return {WITHHELD: None, **dict(enumerate(names))} if isinstance(names, list) else {}


def _named(value: Any, classes: dict[int, str | None]) -> Any:
    if not classes:
        return value
    if isinstance(value, list):
        return [_named(item, classes) for item in value]
    return classes.get(value, value)
