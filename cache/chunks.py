"""A chunk's files. Each is an uncompressed Zarr shard: an index, then blocks of rows."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cache.format import Chunk, Damaged, Header, checksum
from cache.storage import Storage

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
        spans = np.full((header.rows_per_chunk // header.rows_per_block, 2), _ABSENT, "<u8")
        n_blocks, block_bytes = len(self.checksums), header.rows_per_block * self.row_bytes
        spans[:n_blocks, 0] = spans.nbytes + block_bytes * np.arange(n_blocks)
        spans[:n_blocks, 1] = block_bytes
        return spans

    def read(self, storage: Storage, header: Header, blocks: range) -> np.ndarray:
        """Return the rows of consecutive blocks, each checked against its checksum."""
        start, block_bytes = self.index(header)[blocks.start].tolist()
        try:
            data = memoryview(storage.read(self.name, start, block_bytes * len(blocks)))
        except FileNotFoundError:
            raise Damaged(storage, self.name, "is missing") from None
        if len(data) < block_bytes * len(blocks):
            raise Damaged(storage, self.name, "is truncated")
        for at, block in zip(range(0, len(data), block_bytes), blocks, strict=True):
            if checksum(data[at : at + block_bytes]).encode() != self.checksums[block]:
                raise Damaged(storage, self.name, "fails its checksum")
        return np.frombuffer(data, self.dtype).reshape(-1, *self.shape)

    def check(self, storage: Storage, header: Header) -> None:
        self.read(storage, header, range(len(self.checksums)))
        index = self.index(header)
        if storage.read(self.name, 0, index.nbytes) != index.tobytes():
            raise Damaged(storage, self.name, "has a damaged index")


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
