"""The names and records of the disk format, which docs/formats.md specifies."""

import json
import re
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from cache.errors import PipelineError
from cache.storage import LOCK, PARTIAL, Bytes, Storage

FORMAT_VERSION = 1

HEADER = "zarr.json"
MANIFEST = "manifest.json"
CHECKED = "checked.json"
EXTRAS = "extras"

_RECEIPT = re.compile(r"receipts/(\w+)\.(\w+)\.(\d+)\.json")
_OURS = re.compile(
    rf"(\w+/){{0,3}}zarr\.json|(\w+/){{3}}c(\.\d+)+|{_RECEIPT.pattern}"
    rf"|{MANIFEST}|{CHECKED}|(images|annotations)\.parquet|{EXTRAS}/[^/]+"
)


def checksum(data: Bytes | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(data)  # type: ignore[arg-type]


def is_ours(name: str) -> bool:
    return bool(_OURS.fullmatch(name)) or is_scratch(name)


def is_scratch(name: str) -> bool:
    return name == LOCK or name.endswith(PARTIAL)


def to_json(record: Any) -> bytes:
    return json.dumps(record, indent=1, sort_keys=True).encode() + b"\n"


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table.combine_chunks(), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def from_parquet(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read()


class Chunk(NamedTuple):
    """One view of a run of rows: a file for each array, and a receipt. One task writes them."""

    section: str
    view: str
    number: int

    @property
    def receipt(self) -> str:
        return f"receipts/{self.section}.{self.view}.{self.number}.json"

    @classmethod
    def of_receipt(cls, name: str) -> Self | None:
        match = _RECEIPT.fullmatch(name)
        return cls(match[1], match[2], int(match[3])) if match else None


@dataclass(frozen=True)
class Header:
    """What is fixed when a cache is made. It marks the folder as ours."""

    identity: dict[str, Any]  # Everything that shapes the features.
    storage: str
    rows_per_chunk: int
    rows_per_block: int  # A block is the least that is read, and has a checksum of its own.
    format_version: int = FORMAT_VERSION

    def save(self, storage: Storage) -> None:
        group = {"zarr_format": 3, "node_type": "group", "attributes": {"pipeline": asdict(self)}}
        storage.write(HEADER, to_json(group))

    @classmethod
    def load(cls, storage: Storage) -> Self | None:
        try:
            fields = json.loads(storage.read(HEADER))["attributes"]["pipeline"]
            version = fields["format_version"]
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            return None
        if version != FORMAT_VERSION:
            raise PipelineError(
                f"{storage.location} is a cache of format version {version}, and this release "
                f"reads version {FORMAT_VERSION}. Upgrade pipeline."
            )
        return cls(**fields)

    @classmethod
    def require(cls, storage: Storage) -> Self:
        if header := cls.load(storage):
            return header
        raise PipelineError(
            f"{storage.location} is not a feature cache. `pipeline cache ls` lists the caches "
            "here, and `pipeline embed` makes one."
        )


@dataclass(frozen=True)
class Manifest:
    """What the last finished run left. The same content gives the same bytes."""

    header: dict[str, Any]
    views: dict[str, list[str]]  # For each split.
    counts: dict[str, int]
    about: dict[str, Any]  # The writer's own facts about the rows.
    checksums: dict[str, str]  # Of each table, and of all the receipts.

    @property
    def digest(self) -> str:
        return checksum(to_json(asdict(self)))

    @classmethod
    def load(cls, storage: Storage) -> Self | None:
        try:
            return cls(**json.loads(storage.read(MANIFEST)))
        except (FileNotFoundError, TypeError, ValueError):
            return None

    def table(self, storage: Storage, name: str) -> pa.Table | None:
        """Return the table, or nothing if it is not the one that this manifest was written for."""
        try:
            data = storage.read(f"{name}.parquet")
        except FileNotFoundError:
            return None
        return from_parquet(data) if checksum(data) == self.checksums.get(name) else None
