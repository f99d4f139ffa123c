"""Read each photo once, and remember what was found for as long as its files are unchanged."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from stages.console import progress
from stages.embed.catalogue import duplicates
from stages.embed.catalogue.annotations import MASK_KINDS, encode_mask, masks_of
from stages.embed.datasets.model import Photo
from stages.embed.decode import Unreadable, decode

SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "stamp": pa.string(),
        "hash": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "signature": pa.binary(duplicates.SIGNATURE_BYTES),
        **dict.fromkeys(MASK_KINDS, pa.binary()),
        "cluster": pa.int64(),  # The first row that this one is nearly identical to.
    }
)
PHOTOS_PER_CHECKPOINT = 100_000
MIN_PHOTOS_FOR_PROCESSES = 4_000


@dataclass(frozen=True)
class Survey:
    table: pa.Table  # The readable photos, sorted by path.
    unreadable: dict[str, str]  # The reason for each of the others.


def take_survey(
    root: Path, photos: Sequence[Photo], last: pa.Table | None, keep: Callable[[pa.Table], None]
) -> Survey:
    """Bring the last survey up to date, handing it to `keep` whenever there is more to keep."""
    if last is None or not last.schema.equals(SCHEMA):
        last = SCHEMA.empty_table()
    known = zip(last["path"].to_pylist(), last["stamp"].to_pylist(), strict=True)
    row_of = {path_and_stamp: row for row, path_and_stamp in enumerate(known)}
    unchanged, new = [], []
    for photo in photos:
        stamp = _stamp(root, photo)
        if (row := row_of.get((photo.path, stamp))) is None:
            new.append((photo, stamp))
        else:
            unchanged.append(row)

    table = last.take(pa.array(unchanged, pa.int64()))
    unreadable = {}
    rows = []
    for (photo, stamp), found in zip(new, _inspect_all(root, new), strict=True):
        if isinstance(found, str):
            unreadable[photo.path] = found
        else:
            rows.append({"path": photo.path, "stamp": stamp, **found})
        if len(rows) == PHOTOS_PER_CHECKPOINT:
            keep(table := _extended(table, rows))
            rows = []
    table = _extended(table, rows).sort_by("path").combine_chunks()

    if len(table) != len(last) or table["cluster"].null_count:
        clusters = pa.array(duplicates.clusters(table["signature"]))
        keep(table := table.drop_columns("cluster").append_column("cluster", clusters))
    return Survey(table, dict(sorted(unreadable.items())))


def _extended(table: pa.Table, rows: list[dict[str, Any]]) -> pa.Table:
    return pa.concat_tables([table, pa.Table.from_pylist(rows, SCHEMA)])


def _stamp(root: Path, photo: Photo) -> str:
    """Text that changes when a photo or its masks do, even if the modified time is put back."""
    files = [f"{root}/{photo.path}", *(mask.file for mask in masks_of(photo).values())]
    try:
        stats = list(map(os.stat, files))
    except (OSError, ValueError):
        return ""
    return " ".join(f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}" for stat in stats)


def _inspect_all(root: Path, new: list[tuple[Photo, str]]) -> Iterator[dict[str, Any] | str]:
    if not new:
        return
    from joblib import Parallel, delayed

    prefer = "processes" if len(new) >= MIN_PHOTOS_FOR_PROCESSES else "threads"
    parallel = Parallel(n_jobs=-1, prefer=prefer, return_as="generator")
    with progress("Checking photos", len(new), "photos") as advance:
        for found in parallel(delayed(_inspect)(root, photo) for photo, _ in new):
            advance(1)
            yield found


def _inspect(root: Path, photo: Photo) -> dict[str, Any] | str:
    """A photo's part of its row, or the reason why it is unreadable."""
    try:
        photo.path.encode()
        data = (root / photo.path).read_bytes()
        decoded = decode(data, duplicates.DECODE_SIDE)
    except UnicodeEncodeError:
        return "its name is not valid UTF-8"
    except (Unreadable, OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)
    found = {
        "hash": xxhash.xxh3_128_hexdigest(data),
        "width": decoded.width,
        "height": decoded.height,
        "signature": duplicates.signature(decoded.image),
    }
    for kind, mask in masks_of(photo).items():
        try:
            found[kind] = encode_mask(mask)
        except (OSError, ValueError) as error:
            return f"its mask {mask.file} is unreadable: {error}"
    return found
