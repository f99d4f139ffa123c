"""Read each photo once, and remember what was found for as long as its files are unchanged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from threadpoolctl import threadpool_limits

from stages.data.catalogue.inspections import Inspections
from stages.data.catalogue.masks import MASK_KINDS
from stages.data.catalogue.scenes import shots
from stages.data.catalogue.signature import SIGNATURE_BYTES, stacked

SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "stamp": pa.string(),
        "hash": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "orientation": pa.int8(),
        "low": pa.float64(),  # These three are an `Extent`, or null.
        "high": pa.float64(),
        "is_float": pa.bool_(),
        "is_ordinary": pa.bool_(),
        "n_pages": pa.int32(),
        "n_unused_bands": pa.int32(),
        "is_cut_short": pa.bool_(),
        **dict.fromkeys(("format", "mode", "compression", "camera"), pa.string()),
        "quantisation": pa.float32(),  # These five are a `Provenance`.
        "signature": pa.binary(SIGNATURE_BYTES),
        **dict.fromkeys(MASK_KINDS, pa.binary()),
        "label": pa.string(),  # The photo's label when the clusters were last found.
        "cluster": pa.int64(),  # The first row that this one is nearly identical to.
    }
)
PHOTOS_PER_CHECKPOINT = 100_000


@dataclass(frozen=True)
class Survey:
    table: pa.Table  # The readable photos, sorted by path.
    unreadable: dict[str, str]  # The reason for each of the others.


def take_survey(
    inspections: Inspections,
    last: pa.Table | None,
    keep: Callable[[pa.Table], None],
) -> Survey:
    """Bring the last survey up to date, handing it to `keep` whenever there is more to keep."""
    if last is None or not last.schema.equals(SCHEMA):
        last = SCHEMA.empty_table()
    known = zip(last["path"].to_pylist(), last["stamp"].to_pylist(), strict=True)
    row_of = {path_and_stamp: row for row, path_and_stamp in enumerate(known)}
    unchanged, new = [], []
    for file in inspections.files:
        if (row := row_of.get((file.photo.path, file.stamp))) is None:
            new.append(file)
        else:
            unchanged.append(row)

    table = last.take(pa.array(unchanged, pa.int64()))
    unreadable = {}
    rows = []
    for (photo, stamp, *_), found in inspections.of(new):
        if isinstance(found, str):
            unreadable[photo.path] = found
        else:
            rows.append({"path": photo.path, "stamp": stamp, **found})
        if len(rows) == PHOTOS_PER_CHECKPOINT:
            keep(table := _extended(table, rows))
            rows = []
    table = _extended(table, rows).sort_by("path").combine_chunks()

    label_of = {photo.path: photo.label for photo, *_ in inspections.files}
    labels = [label_of[path] for path in table["path"].to_pylist()]
    is_same = len(table) == len(last) and labels == table["label"].to_pylist()
    if not is_same or table["cluster"].null_count:
        keep(table := _with_clusters(table, labels))
    return Survey(table, dict(sorted(unreadable.items())))


def _extended(table: pa.Table, rows: list[dict[str, Any]]) -> pa.Table:
    return pa.concat_tables([table, pa.Table.from_pylist(rows, SCHEMA)])


def _with_clusters(table: pa.Table, labels: list[str | None]) -> pa.Table:
    with threadpool_limits(1):  # `shots` runs its own threads, so BLAS must not add more.
        found = shots(stacked(table["signature"].to_pylist()), labels)
    return pa.table(
        [*table.drop_columns(["label", "cluster"]).columns, labels, found], schema=SCHEMA
    )
