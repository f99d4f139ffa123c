"""The names and records of the disk format, which docs/formats.md specifies."""

import json
import re
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from cache.atomic import Bytes, is_partial
from cache.errors import PipelineError
from cache.store import LOCK, Store

FORMAT_VERSION = 2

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
    return xxhash.xxh3_64_hexdigest(data)


def is_ours(name: str) -> bool:
    return bool(_OURS.fullmatch(name)) or name == LOCK or is_partial(name)


def to_json(record: Any) -> bytes:
    return json.dumps(record, indent=1, sort_keys=True).encode() + b"\n"


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table.combine_chunks(), sink, compression="zstd", write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def from_parquet(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()


class Damaged(PipelineError):
    def __init__(self, store: Store, name: str, fault: str) -> None:
        self.finding = f"{name} {fault}"
        super().__init__(
            f"{store.location}/{self.finding}. Run `pipeline cache verify {store.location}`, "
            "then the `pipeline embed` command that made the cache, to repair it."
        )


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
    storage: str  # The quantiser's name.
    rows_per_chunk: int
    rows_per_block: int  # A block is the least that is read, and has a checksum of its own.
    compression: str = "none"  # Of each block.
    format_version: int = FORMAT_VERSION

    @property
    def blocks_per_chunk(self) -> int:
        return self.rows_per_chunk // self.rows_per_block

    def to_bytes(self) -> bytes:
        fields = asdict(self)
        if self.format_version == 1:
            del fields["compression"]
        return to_json({"zarr_format": 3, "node_type": "group", "attributes": {"pipeline": fields}})

    @classmethod
    def load(cls, store: Store) -> Self | None:
        """Prefer the manifest's copy, which has a checksum."""
        try:
            if manifest := Manifest.load(store):
                fields = manifest.header
            else:
                fields = json.loads(store.read(HEADER))["attributes"]["pipeline"]
            if (version := fields["format_version"]) > FORMAT_VERSION:
                raise PipelineError(
                    f"{store.location} is a cache of format version {version}, and this release "
                    f"reads up to version {FORMAT_VERSION}. Upgrade pipeline."
                )
            return cls(**fields)
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            return None

    @classmethod
    def require(cls, store: Store) -> Self:
        if header := cls.load(store):
            return header
        raise PipelineError(
            f"{store.location} is not a feature cache. `pipeline cache ls` lists the caches "
            "here, and `pipeline embed` makes one."
        )


@dataclass(frozen=True)
class Manifest:
    """What the last finished run left. The same content gives the same bytes."""

    header: dict[str, Any]
    views: dict[str, list[str]]  # For each split.
    counts: dict[str, int]
    about: dict[str, Any]  # The writer's own facts about the rows.
    checksums: dict[str, str]  # Of each table and attachment, and of all the receipts.

    @property
    def digest(self) -> str:
        return checksum(to_json(asdict(self)))

    def to_bytes(self) -> bytes:
        return to_json({**asdict(self), "seal": self.digest})

    @classmethod
    def load(cls, store: Store) -> Self | None:
        """Return nothing for a manifest that is missing or damaged."""
        try:
            record = json.loads(store.read(MANIFEST))
            seal = record.pop("seal")
            manifest = cls(**record)
        except (AttributeError, FileNotFoundError, KeyError, TypeError, ValueError):
            return None
        return manifest if seal == manifest.digest else None

    def read(self, store: Store, name: str) -> bytes:
        """Return a table or an attachment, if it is the one that this manifest was written for."""
        file = name if name.startswith(f"{EXTRAS}/") else f"{name}.parquet"
        try:
            data = store.read(file)
        except FileNotFoundError:
            raise Damaged(store, file, "is missing") from None
        if checksum(data) != self.checksums[name]:
            raise Damaged(store, file, "does not match the manifest")
        return data
