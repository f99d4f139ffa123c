"""A chunk's files. Each is an uncompressed Zarr shard: an index, then blocks of rows."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cache.format import Chunk, Damaged, Header, checksum
from cache.storage import Storage

_ENTRY_BYTES = 16  # Of a block, in a shard's index.
_ABSENT = 2**64 - 1  # How a shard's index marks a block that is not stored.


@dataclass(frozen=True)
class Shard:
    """One array's file in one chunk."""

    name: str
    shape: tuple[int, ...]  # Of a row.
    dtype: np.dtype
    checksums: np.ndarray  # Of each block.

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def index(self, header: Header) -> np.ndarray:
        """Each block's offset and length."""
        spans = np.full((header.blocks_per_chunk, 2), _ABSENT, "<u8")
        blocks = range(len(self.checksums))
        spans[blocks] = [self._span(header, block) for block in blocks]
        return spans

    def read(
        self, storage: Storage, header: Header, blocks: range, into: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the rows of consecutive blocks, each checked against its checksum."""
        if into is None:
            into = np.empty((len(blocks) * header.rows_per_block, *self.shape), self.dtype)
        start, block_bytes = self._span(header, blocks.start)
        data = self._fill(storage, start, into)
        for at, block in zip(range(0, len(data), block_bytes), blocks, strict=True):
            if checksum(data[at : at + block_bytes]).encode() != self.checksums[block]:
                raise Damaged(storage, self.name, "fails its checksum")
        return into

    def check(self, storage: Storage, header: Header) -> None:
        self.read(storage, header, range(len(self.checksums)))
        index = self.index(header)
        if self._fill(storage, 0, np.empty_like(index)) != index.tobytes():
            raise Damaged(storage, self.name, "has a damaged index")

    def _span(self, header: Header, block: int) -> tuple[int, int]:
        block_bytes = header.rows_per_block * self.row_bytes
        return header.blocks_per_chunk * _ENTRY_BYTES + block * block_bytes, block_bytes

    def _fill(self, storage: Storage, start: int, array: np.ndarray) -> memoryview:
        data = array.view(np.uint8).data.cast("B")
        try:
            n_bytes = storage.read_into(self.name, start, data)
        except FileNotFoundError:
            raise Damaged(storage, self.name, "is missing") from None
        if n_bytes < len(data):
            raise Damaged(storage, self.name, "is truncated")
        return data


@dataclass(frozen=True)
class Receipt:
    """The record that a chunk is complete, written after its files."""

    keys: np.ndarray  # What each row holds; empty for a row that holds nothing.
    shards: dict[str, Shard]
    seal: str  # The record's own checksum.

    @classmethod
    def load(cls, storage: Storage, chunk: Chunk) -> Self:
        try:
            record = json.loads(storage.read(chunk.receipt))
            seal = record.pop("seal")
        except FileNotFoundError:
            raise Damaged(storage, chunk.receipt, "is missing") from None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise Damaged(storage, chunk.receipt, "cannot be read") from None
        if seal != _seal(record):
            raise Damaged(storage, chunk.receipt, "fails its checksum")
        shards = {array: _shard(chunk, array, entry) for array, entry in record["arrays"].items()}
        return cls(np.array(record["keys"], "S"), shards, seal)


def write_chunk(
    storage: Storage,
    header: Header,
    chunk: Chunk,
    keys: Sequence[str],
    arrays: Mapping[str, np.ndarray],
) -> None:
    """Store `arrays`, which have a row for each key that is not empty, and then the receipt."""
    filled = [row for row, key in enumerate(keys) if key]
    n_blocks = math.ceil(len(keys) / header.rows_per_block)
    entries = {}
    for array, rows in arrays.items():
        if len(rows) < n_blocks * header.rows_per_block:
            padded = np.zeros((n_blocks * header.rows_per_block, *rows.shape[1:]), rows.dtype)
            padded[filled] = rows
            rows = padded
        blocks = np.ascontiguousarray(rows).reshape(n_blocks, -1)
        entries[array] = {
            "shape": rows.shape[1:],
            "dtype": rows.dtype.name,
            "checksums": [checksum(block) for block in blocks],
        }
        shard = _shard(chunk, array, entries[array])
        storage.write(shard.name, shard.index(header), blocks)
    record = {"keys": list(keys), "arrays": entries}
    storage.write(chunk.receipt, json.dumps({**record, "seal": _seal(record)}).encode())


def _shard(chunk: Chunk, array: str, entry: dict) -> Shard:
    name = f"{chunk.section}/{chunk.view}/{array}/c.{chunk.number}" + ".0" * len(entry["shape"])
    checksums = np.array(entry["checksums"], "S")
    return Shard(name, tuple(entry["shape"]), np.dtype(entry["dtype"]), checksums)


def _seal(record: dict) -> str:
    return checksum(json.dumps(record, sort_keys=True).encode())
