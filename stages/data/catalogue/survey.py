"""Read each photo once, and remember what was found for as long as its files are unchanged."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from threadpoolctl import threadpool_limits

from stages.console import progress
from stages.data.catalogue.inspector import Inspector
from stages.data.catalogue.masks import MASK_KINDS, masks_of
from stages.data.catalogue.scenes import shots
from stages.data.catalogue.signature import SIGNATURE_BYTES, stacked
from stages.data.datasets.model import Photo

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
MIN_PHOTOS_FOR_PROCESSES, PHOTOS_PER_TASK = 4_000, 128
LARGE_FILE_BYTES = 1_000_000


class _File(NamedTuple):
    photo: Photo
    stamp: str  # Changes with the photo or its masks, even if the modified time is put back.
    n_bytes: int


@dataclass(frozen=True)
class Survey:
    table: pa.Table  # The readable photos, sorted by path.
    unreadable: dict[str, str]  # The reason for each of the others.


def take_survey(
    inspector: Inspector,
    photos: Sequence[Photo],
    last: pa.Table | None,
    keep: Callable[[pa.Table], None],
) -> Survey:
    """Bring the last survey up to date, handing it to `keep` whenever there is more to keep."""
    if last is None or not last.schema.equals(SCHEMA):
        last = SCHEMA.empty_table()
    known = zip(last["path"].to_pylist(), last["stamp"].to_pylist(), strict=True)
    row_of = {path_and_stamp: row for row, path_and_stamp in enumerate(known)}
    unchanged, new = [], []
    for photo in photos:
        file = _stat(inspector, photo)
        if (row := row_of.get((photo.path, file.stamp))) is None:
            new.append(file)
        else:
            unchanged.append(row)

    table = last.take(pa.array(unchanged, pa.int64()))
    unreadable = {}
    rows = []
    for (photo, stamp, _), found in _inspect_all(inspector, new):
        if isinstance(found, str):
            unreadable[photo.path] = found
        else:
            rows.append({"path": photo.path, "stamp": stamp, **found})
        if len(rows) == PHOTOS_PER_CHECKPOINT:
            keep(table := _extended(table, rows))
            rows = []
    table = _extended(table, rows).sort_by("path").combine_chunks()

    label_of = {photo.path: photo.label for photo in photos}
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


def _stat(inspector: Inspector, photo: Photo) -> _File:
    files = [f"{inspector.root}/{photo.path}"]
    files += [str(file) for mask in masks_of(photo).values() for file in mask.files]
    try:
        stats = list(map(os.stat, files))
    except (OSError, ValueError):  # Reading it will give the reason.
        return _File(photo, "", 0)
    stamp = " ".join(f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}" for stat in stats)
    return _File(photo, stamp + inspector.decoding.selection, stats[0].st_size)


def _inspect_all(
    inspector: Inspector, files: list[_File]
) -> Iterator[tuple[_File, dict[str, Any] | str]]:
    """Many small photos need processes to use every core. Large ones go to threads, which share
    the decoder's memory budget."""
    if not files:
        return
    from joblib import Parallel, delayed

    small = [file for file in files if file.n_bytes < LARGE_FILE_BYTES]
    large = [file for file in files if file.n_bytes >= LARGE_FILE_BYTES]
    are_many, inspect = len(small) >= MIN_PHOTOS_FOR_PROCESSES, delayed(inspector.inspect)
    for_small = ("processes", PHOTOS_PER_TASK) if are_many else ("threads", 1)
    with progress("Checking photos", len(files), "photos") as advance:
        for group, workers, step in ((small, *for_small), (large, "threads", 1)):
            parallel = Parallel(n_jobs=-1, prefer=workers, return_as="generator", batch_size=step)
            results = parallel(inspect(file.photo) for file in group)
            for result in zip(group, results, strict=True):
                advance(1)
                yield result
