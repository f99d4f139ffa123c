"""Open a cache for writing, and publish it once its chunks are written."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa

from cache.atomic import is_partial
from cache.chunks import Receipt
from cache.errors import PipelineError
from cache.format import (
    EXTRAS,
    HEADER,
    MANIFEST,
    Chunk,
    Header,
    Manifest,
    checksum,
    from_parquet,
    to_json,
    to_parquet,
)
from cache.hierarchy import zarr_metadata
from cache.inventory import READERS, take_inventory
from cache.plan import Plan
from cache.store import Store

SPARE_IMAGES = f"{EXTRAS}/images.parquet"


@contextmanager
def writing(store: Store, header: Header, revisable: Collection[str] = ()) -> Iterator["Writer"]:
    """Lock a cache that matches `header`, making it if the place is empty.

    The `revisable` fields of its identity may differ: see `Writer.revise`.
    """
    _matching_header(store, header, revisable)  # Before the lock, which would leave a file behind.
    with store.lock():
        found = _matching_header(store, header, revisable)
        if found is None:
            store.write(HEADER, header.to_bytes())
        store.remove(list(filter(is_partial, store.entries())))
        # An earlier version's chunks are valid in this one, so only its header has to change.
        yield Writer(store, replace(found or header, format_version=header.format_version))


class Writer:
    def __init__(self, store: Store, header: Header) -> None:
        self.store = store
        self.header = header
        self.inventory = take_inventory(store, header)
        self._attached: dict[str, str] = {}

    def revise(self, identity: dict[str, Any]) -> None:
        """Publish under another identity. Every row that it would change must have a new key."""
        self.header = replace(self.header, identity=identity)

    def recall(self, name: str) -> pa.Table | None:
        """Return a table that an earlier run left, unless it is missing or damaged."""
        with suppress(OSError, ValueError, pa.ArrowException):
            return from_parquet(self.store.read(name))
        return None

    def last_images(self) -> pa.Table | None:
        """The newest table of images. It alone records past choices, so it is kept twice."""
        spare = self.recall(SPARE_IMAGES)
        return self.recall("images.parquet") if spare is None else spare

    def attach(self, name: str, data: bytes) -> None:
        """Store a file under `EXTRAS` that the manifest will vouch for."""
        self.update(name, data)
        self._attached[name] = checksum(data)

    def update(self, name: str, data: bytes) -> None:
        """Write a small file, unless it already holds `data`."""
        with suppress(FileNotFoundError):
            if self.store.read(name) == data:
                return
        self.store.write(name, data)

    def commit(
        self,
        plan: Plan,
        tables: Mapping[str, pa.Table],
        views: dict[str, list[str]],
        about: dict[str, Any],
    ) -> Manifest:
        """Publish the plan's chunks, whose jobs have all run. The manifest goes last."""
        receipts = self.inventory.receipts
        written = [chunk for job in plan.jobs for chunk in job.chunks]
        with ThreadPoolExecutor(READERS) as pool:
            loaded = pool.map(lambda chunk: Receipt.load(self.store, chunk), written)
            receipts.update(zip(written, loaded, strict=True))
        self._discard(self.inventory.damaged.keys() - set(written))
        self.inventory.damaged.clear()
        self.inventory.remember(self.store)

        files = {name: to_parquet(table) for name, table in tables.items()}
        checksums = {name: checksum(data) for name, data in files.items()} | self._attached
        checksums["receipts"] = checksum(to_json([receipts[c].seal for c in sorted(plan.chunks)]))
        counts = dict(Counter(tables["images"]["split"].to_pylist()))
        manifest = Manifest(asdict(self.header), views, counts, about, checksums)
        for name, data in zarr_metadata(self.header, receipts).items():
            self.update(name, data)
        self.update(SPARE_IMAGES, files["images"])
        for name, data in files.items():
            self.update(f"{name}.parquet", data)
        self.update(MANIFEST, manifest.to_bytes())
        return manifest

    def _discard(self, chunks: set[Chunk]) -> None:
        """Delete damaged chunks that no row needs."""
        for chunk in chunks:
            receipt = self.inventory.receipts.pop(chunk, None)
            shards = receipt.shards.values() if receipt else ()
            self.store.remove([chunk.receipt, *(shard.name for shard in shards)])


def _matching_header(store: Store, wanted: Header, revisable: Collection[str]) -> Header | None:
    """Return nothing where `wanted` may go: a vacant place, or a cache with no work in it."""
    found = Header.load(store)
    if found is None:
        if not store.is_vacant():
            raise PipelineError(
                f"{store.location} is neither empty nor a feature cache, so it is left alone. "
                "Give --out a new or empty folder."
            )
        return None
    old, new = ({**header.identity, "storage": header.storage} for header in (found, wanted))
    if changes := [
        f"{key} {old.get(key)}, not {new.get(key)}"
        for key in old | new
        if key not in revisable and old.get(key) != new.get(key)
    ]:
        if not any(name == MANIFEST or Chunk.of_receipt(name) for name in store.entries()):
            return None
        raise PipelineError(
            f"{store.location} was made with {'; '.join(changes)}. Give --out another folder, "
            f"or delete it with `pipeline cache rm {store.location}`."
        )
    return found
