"""Parquet files of labels with paths, or with the photos' bytes as Hugging Face publishes them."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cache.errors import PipelineError
from stages.console import note, progress
from stages.data.datasets.files import walk
from stages.data.datasets.model import Dataset
from stages.data.datasets.names import safe_name, split_named
from stages.data.datasets.rows import Row, check_header, find_columns, to_photos
from stages.data.datasets.staging import build_once, fingerprint

SUFFIXES = (".parquet", ".pq")
ROWS_PER_READ = 32
UNLABELLED = "-1"  # Hugging Face's class number for a photo whose label is withheld.


def photo_shards(source: Path) -> list[Path]:
    """The Parquet files that hold photos' bytes: `source` itself, or those below it."""
    names = walk(source) if source.is_dir() else [""]
    files = [source / name for name in names if (name or source.name).lower().endswith(SUFFIXES)]
    return [file for file in files if _bytes_column(file)]


def load_path_table(table: Path, root: Path) -> Dataset:
    cells = _cells(table, required={"path", "label"})
    rows = [Row(f"row {number}", **row) for number, row in enumerate(cells, 1) if any(row.values())]
    return Dataset(safe_name(table.stem), root, to_photos(table, rows, root), framing="whole")


def load_shards(source: Path, shards: list[Path], scratch: Path) -> Dataset:
    """Unpack the photos into a folder under `scratch`, named by shard and row."""
    above = source if source.is_dir() else source.parent
    names = {shard: shard.relative_to(above).with_suffix("").as_posix() for shard in shards}
    rows = []
    for shard, name in names.items():
        split = next(filter(split_named, reversed(re.split(r"[\W_]", name))), "")
        for number, row in enumerate(_cells(shard, required={"label"}), 1):
            row = {"split": split, **row, "path": _photo_path(name, number)}
            rows.append(Row(f"{shard.name} row {number}", **row))
    labelled = [row for row in rows if row.label]
    if n_unlabelled := len(rows) - len(labelled):
        note(f"Leaving out {n_unlabelled:,} row(s) of {source} that have no label.")

    def unpack(folder: Path) -> None:
        with progress(f"Unpacking {source.name}", len(rows), "photos") as advance:
            for shard, name in names.items():
                (folder / name).mkdir(parents=True, exist_ok=True)
                for number, data in enumerate(_photo_bytes(shard), 1):
                    (folder / _photo_path(name, number)).write_bytes(data)
                    advance(1)

    title = safe_name(source.stem)
    folder = scratch / f"{title}-{fingerprint(shards)}"
    photos = to_photos(source, labelled, folder)
    return Dataset(title, build_once(folder, unpack), photos, framing="whole")


def _photo_path(shard_name: str, number: int) -> str:
    return f"{shard_name}/row-{number:07}"


@contextmanager
def _open(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file) as parquet:
            yield parquet
    except (OSError, pa.ArrowException) as error:
        raise PipelineError(
            f"Cannot read {file} as a Parquet table of photos and single labels: {error} "
            "Check that it is whole, and that it is not a Git LFS pointer."
        ) from error


def _bytes_column(file: Path) -> str | None:
    """The column of photos: plain bytes, or the `bytes` field of a structure."""
    with _open(file) as parquet:
        columns = parquet.schema_arrow.empty_table().flatten().schema
    found = [field.name for field in columns if field.type in (pa.binary(), pa.large_binary())]
    named = find_columns([name.partition(".")[0] for name in found])
    return found[named.get("path", 0)] if found else None


def _photo_bytes(shard: Path) -> Iterator[bytes]:
    column = _bytes_column(shard)
    with _open(shard) as parquet:
        for batch in parquet.iter_batches(ROWS_PER_READ, columns=[column]):
            for data in pa.table(batch).flatten()[column].to_pylist():
                yield data or b""


def _cells(file: Path, required: set[str]) -> list[dict[str, str]]:
    """Each row's cells as text, by our names for the columns, with classes by name."""
    with _open(file) as parquet:
        schema = parquet.schema_arrow
        columns = find_columns(schema.names)
        if missing := sorted(required - columns.keys()):
            raise PipelineError(
                f"{file} has no {' or '.join(missing)} column, only {', '.join(schema.names)}. "
                "Rename the right one."
            )
        if "path" in required:
            check_header(file, schema.names, columns)
        else:
            columns.pop("path", None)
        headings = {column: schema.names[index] for column, index in columns.items()}
        table = parquet.read(list(headings.values()))
        text = {column: table[name].cast(pa.string()) for column, name in headings.items()}
    rows = pa.table({column: cells.fill_null("") for column, cells in text.items()}).to_pylist()
    names = _class_names(schema, headings["label"])
    return [{**row, "label": names.get(row["label"], row["label"])} for row in rows]


def _class_names(schema: pa.Schema, column: str) -> dict[str, str]:
    """The name of each class number, if Hugging Face's library wrote the file."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    names = described.get("info", {}).get("features", {}).get(column, {}).get("names")
    return {UNLABELLED: "", **{str(n): name for n, name in enumerate(names)}} if names else {}
