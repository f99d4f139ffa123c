"""A chunk's files. Each is a Zarr shard: an index, then blocks of rows."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from cache.format import Chunk, Damaged, Header, checksum
from cache.store import Store

ZSTD_LEVEL = 1  # Tokens have no repeats to search for, so higher levels only take longer.
_ABSENT = 2**64 - 1  # How a shard's index marks a block that is not stored.


@dataclass(frozen=True)
class Shard:
    """One array's file in one chunk."""

    name: str
    shape: tuple[int, ...]  # Of a row.
    dtype: np.dtype
    checksums: np.ndarray  # Of each block, as it is stored.
    lengths: np.ndarray | None  # Of each block, if they are compressed.

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def index(self, header: Header) -> np.ndarray:
        """Each block's offset and length."""
        spans, edges = np.full((header.blocks_per_chunk, 2), _ABSENT, "<u8"), self._edges(header)
        spans[: len(self.checksums)] = [(start, stop - start) for start, stop in pairwise(edges)]
        return spans

    def read(
        self, store: Store, header: Header, blocks: range, into: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the rows of consecutive blocks, each checked against its checksum."""
        if into is None:
            into = np.empty((len(blocks) * header.rows_per_block, *self.shape), self.dtype)
        edges = self._edges(header)[blocks.start : blocks.stop + 1]
        first, n_bytes = edges[0], edges[-1] - edges[0]
        data = self._fill(store, first, into if self.lengths is None else np.empty(n_bytes, "u1"))
        for block, (start, stop), rows in zip(
            blocks, pairwise(edges), into.reshape(len(blocks), -1), strict=True
        ):
            stored = data[start - first : stop - first]
            if checksum(stored).encode() != self.checksums[block]:
                raise Damaged(store, self.name, "fails its checksum")
            if self.lengths is not None:
                _zstd().decode(stored, rows)
        return into

    def check(self, store: Store, header: Header) -> None:
        self.read(store, header, range(len(self.checksums)))
        index = self.index(header)
        if self._fill(store, 0, np.empty_like(index)) != index.tobytes():
            raise Damaged(store, self.name, "has a damaged index")

    def _edges(self, header: Header) -> Sequence[int]:
        """Where each block starts in the file, and where the last one ends."""
        first = 16 * header.blocks_per_chunk  # The index has two 8-byte numbers for each.
        if self.lengths is not None:
            return list(accumulate(self.lengths.tolist(), initial=first))
        length = header.rows_per_block * self.row_bytes
        return range(first, first + length * (len(self.checksums) + 1), length)

    def _fill(self, store: Store, start: int, array: np.ndarray) -> memoryview:
        data = array.view(np.uint8).data.cast("B")
        try:
            n_bytes = store.read_into(self.name, start, data)
        except FileNotFoundError:
            raise Damaged(store, self.name, "is missing") from None
        if n_bytes < len(data):
            raise Damaged(store, self.name, "is truncated")
        return data


@dataclass(frozen=True)
class Receipt:
    """The record that a chunk is complete, written after its files."""

    keys: np.ndarray  # What each row holds; empty for a row that holds nothing.
    shards: dict[str, Shard]
    seal: str  # The record's own checksum.

    @classmethod
    def load(cls, store: Store, chunk: Chunk) -> Self:
        try:
            record = json.loads(store.read(chunk.receipt))
            seal = record.pop("seal")
        except FileNotFoundError:
            raise Damaged(store, chunk.receipt, "is missing") from None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise Damaged(store, chunk.receipt, "cannot be read") from None
        if seal != _seal(record):
            raise Damaged(store, chunk.receipt, "fails its checksum")
        shards = {array: _shard(chunk, array, entry) for array, entry in record["arrays"].items()}
        return cls(np.array(record["keys"], "S"), shards, seal)


def write_chunk(
    store: Store,
    header: Header,
    chunk: Chunk,
    keys: Sequence[str],
    arrays: Mapping[str, np.ndarray],
) -> None:
    """Store `arrays`, which have a row for each key that is not empty, and then the receipt."""
    filled = [row for row, key in enumerate(keys) if key]
    n_blocks = math.ceil(len(keys) / header.rows_per_block)
    entries: dict[str, dict] = {}
    for array, rows in arrays.items():
        if len(rows) < n_blocks * header.rows_per_block:
            padded = np.zeros((n_blocks * header.rows_per_block, *rows.shape[1:]), rows.dtype)
            padded[filled] = rows
            rows = padded
        blocks = list(np.ascontiguousarray(rows).reshape(n_blocks, -1))
        entries[array] = {"shape": rows.shape[1:], "dtype": rows.dtype.name}
        if header.compression == "zstd":
            blocks = [_zstd().encode(block) for block in blocks]
            entries[array]["lengths"] = list(map(len, blocks))
        entries[array]["checksums"] = list(map(checksum, blocks))
        shard = _shard(chunk, array, entries[array])
        store.write(shard.name, shard.index(header), *blocks)
    record = {"keys": list(keys), "arrays": entries}
    store.write(chunk.receipt, json.dumps({**record, "seal": _seal(record)}).encode())


def _shard(chunk: Chunk, array: str, entry: dict) -> Shard:
    name = f"{chunk.section}/{chunk.view}/{array}/c.{chunk.number}" + ".0" * len(entry["shape"])
    checksums = np.array(entry["checksums"], "S")
    lengths = np.array(entry["lengths"]) if "lengths" in entry else None
    return Shard(name, tuple(entry["shape"]), np.dtype(entry["dtype"]), checksums, lengths)


def _zstd() -> Any:
    from numcodecs import Zstd

    return Zstd(ZSTD_LEVEL)


def _seal(record: dict) -> str:
    return checksum(json.dumps(record, sort_keys=True).encode())
