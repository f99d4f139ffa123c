"""Open a cache for writing, and publish it once its chunks are written."""

from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from cache.chunks import Receipt
from cache.errors import PipelineError
from cache.format import (
    HEADER,
    MANIFEST,
    Chunk,
    Header,
    Manifest,
    checksum,
    is_scratch,
    to_json,
    to_parquet,
)
from cache.inventory import READERS, take_inventory
from cache.plan import Plan
from cache.storage import PARTIAL, Storage


@contextmanager
def writing(storage: Storage, header: Header) -> Iterator["Writer"]:
    """Lock a cache that matches `header`, making it if the place is empty."""
    _matching_header(storage, header)  # Before the lock, which would leave a file behind.
    with storage.lock():
        found = _matching_header(storage, header)
        if found is None:
            header.save(storage)
        storage.remove([name for name in storage.entries() if name.endswith(PARTIAL)])
        yield Writer(storage, found or header)


class Writer:
    def __init__(self, storage: Storage, header: Header) -> None:
        self.storage = storage
        self.header = header
        self.inventory = take_inventory(storage, header)

    def update(self, name: str, data: bytes) -> None:
        """Write a small file, unless it already holds `data`."""
        with suppress(FileNotFoundError):
            if self.storage.read(name) == data:
                return
        self.storage.write(name, data)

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
            loaded = pool.map(lambda chunk: Receipt.load(self.storage, chunk), written)
            receipts.update(zip(written, loaded, strict=True))
        self._discard(self.inventory.damaged.keys() - set(written))
        self.inventory.damaged.clear()
        self.inventory.remember(self.storage)

        files = {name: to_parquet(table) for name, table in tables.items()}
        checksums = {name: checksum(data) for name, data in files.items()}
        checksums["receipts"] = checksum(to_json([receipts[c].seal for c in sorted(plan.chunks)]))
        counts = dict(Counter(tables["images"]["split"].to_pylist()))
        manifest = Manifest(asdict(self.header), views, counts, about, checksums)
        for name, data in _zarr_metadata(self.header, receipts).items():
            self.update(name, data)
        for name, data in files.items():
            self.update(f"{name}.parquet", data)
        self.update(MANIFEST, to_json(asdict(manifest)))
        return manifest

    def _discard(self, chunks: set[Chunk]) -> None:
        """Delete damaged chunks that no row needs."""
        for chunk in chunks:
            receipt = self.inventory.receipts.pop(chunk, None)
            shards = receipt.shards.values() if receipt else ()
            self.storage.remove([chunk.receipt, *(shard.name for shard in shards)])


def _matching_header(storage: Storage, wanted: Header) -> Header | None:
    found = Header.load(storage)
    if found is None:
        if not all(map(is_scratch, storage.entries())):
            raise PipelineError(
                f"{storage.location} holds other files and is not a feature cache, so it is left "
                "alone. Give --out a new or empty folder."
            )
        return None
    old, new = ({**header.identity, "storage": header.storage} for header in (found, wanted))
    if changes := [
        f"{key} {old.get(key)}, not {new[key]}" for key in new if old.get(key) != new[key]
    ]:
        raise PipelineError(
            f"{storage.location} was made with {'; '.join(changes)}. Give --out another folder, "
            f"or delete it with `pipeline cache rm {storage.location}`."
        )
    return found


def _zarr_metadata(header: Header, receipts: Mapping[Chunk, Receipt]) -> dict[str, bytes]:
    """Have Zarr describe the arrays in memory: on a real store, it would clear their chunks."""
    import zarr
    from zarr.codecs import BytesCodec, ShardingCodec

    files: dict[str, Any] = {}
    store = zarr.storage.MemoryStore(files)
    last = {(chunk.section, chunk.view): chunk for chunk in sorted(receipts)}
    for (section, view), chunk in last.items():
        n_rows = chunk.number * header.rows_per_chunk + len(receipts[chunk].keys)
        for array, shard in receipts[chunk].shards.items():
            zarr.create_array(
                store,
                name=f"{section}/{view}/{array}",
                shape=(n_rows, *shard.shape),
                dtype=shard.dtype,
                chunks=(header.rows_per_chunk, *shard.shape),
                serializer=ShardingCodec(
                    chunk_shape=(header.rows_per_block, *shard.shape),
                    codecs=[BytesCodec()],
                    index_codecs=[BytesCodec()],
                    index_location="start",
                ),
                compressors=None,
                chunk_key_encoding={"name": "default", "separator": "."},
            )
    return {name: data.to_bytes() for name, data in files.items() if name != HEADER}
