"""The names and records of the disk format, which docs/formats.md specifies."""

import json
import re
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from cache.errors import PipelineError
from cache.storage import LOCK, Bytes, Storage, is_partial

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
    def __init__(self, storage: Storage, name: str, fault: str) -> None:
        self.finding = f"{name} {fault}"
        super().__init__(
            f"{storage.location}/{self.finding}. Run `pipeline cache verify {storage.location}`, "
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
    storage: str
    rows_per_chunk: int
    rows_per_block: int  # A block is the least that is read, and has a checksum of its own.
    format_version: int = FORMAT_VERSION

    @property
    def blocks_per_chunk(self) -> int:
        return self.rows_per_chunk // self.rows_per_block

    def to_bytes(self) -> bytes:
        group = {"zarr_format": 3, "node_type": "group", "attributes": {"pipeline": asdict(self)}}
        return to_json(group)

    @classmethod
    def load(cls, storage: Storage) -> Self | None:
        """Prefer the manifest's copy, which has a checksum."""
        try:
            if manifest := Manifest.load(storage):
                fields = manifest.header
            else:
                fields = json.loads(storage.read(HEADER))["attributes"]["pipeline"]
            if (version := fields["format_version"]) != FORMAT_VERSION:
                raise PipelineError(
                    f"{storage.location} is a cache of format version {version}, and this release "
                    f"reads version {FORMAT_VERSION}. Upgrade pipeline."
                )
            return cls(**fields)
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            return None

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
    checksums: dict[str, str]  # Of each table and attachment, and of all the receipts.

    @property
    def digest(self) -> str:
        return checksum(to_json(asdict(self)))

    def to_bytes(self) -> bytes:
        return to_json({**asdict(self), "seal": self.digest})

    @classmethod
    def load(cls, storage: Storage) -> Self | None:
        """Return nothing for a manifest that is missing or damaged."""
        try:
            record = json.loads(storage.read(MANIFEST))
            seal = record.pop("seal")
            manifest = cls(**record)
        except (AttributeError, FileNotFoundError, KeyError, TypeError, ValueError):
            return None
        return manifest if seal == manifest.digest else None

    def read(self, storage: Storage, name: str) -> bytes:
        """Return a table or an attachment, if it is the one that this manifest was written for."""
        file = name if name.startswith(f"{EXTRAS}/") else f"{name}.parquet"
        try:
            data = storage.read(file)
        except FileNotFoundError:
            raise Damaged(storage, file, "is missing") from None
        if checksum(data) != self.checksums[name]:
            raise Damaged(storage, file, "does not match the manifest")
        return data
