"""List, verify and delete caches."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from cache.errors import PipelineError
from cache.format import HEADER, MANIFEST, Chunk, Damaged, Header, Manifest, from_parquet, is_ours
from cache.hierarchy import zarr_metadata
from cache.inventory import Inventory, take_inventory
from cache.store import LOCK, Store, open_store


@dataclass(frozen=True)
class Summary:
    location: str
    header: Header
    manifest: Manifest | None  # None while the first run is unfinished.
    n_bytes: int


def summarise(location: str | Path) -> Summary | None:
    store = open_store(location)
    if (header := Header.load(store)) is None:
        return None
    n_bytes = sum(entry.n_bytes for entry in store.entries().values())
    return Summary(store.location, header, Manifest.load(store), n_bytes)


def verify(location: str | Path) -> list[str]:
    """Read every byte, and return a finding for each damaged file. The next run repairs them."""
    store = open_store(location)
    header = Header.require(store)
    inventory = take_inventory(store, header, thorough=True)
    findings = [finding for found in inventory.damaged.values() for finding in found]
    if findings:
        with suppress(PipelineError):  # The cache may be read-only.
            inventory.remember(store)
    if (manifest := Manifest.load(store)) is None:
        return sorted([*findings, f"{MANIFEST} is missing or damaged"])
    for name in manifest.checksums.keys() - {"receipts"}:
        try:
            data = manifest.read(store, name)
        except Damaged as damage:
            findings.append(damage.finding)
            continue
        if name == "images":
            needed = _needed(from_parquet(data), manifest, header.rows_per_chunk)
            lost = needed - inventory.receipts.keys() - inventory.damaged.keys()
            findings += [f"{chunk.receipt} is missing" for chunk in lost]
    return sorted(findings or _wrong_metadata(store, header, inventory))


def remove(location: str | Path) -> list[str]:
    """Delete a cache's own files, and return the names of any others, which stay."""
    store = open_store(location)
    Header.require(store)
    with store.lock():
        names = store.entries().keys()
        ours = set(filter(is_ours, names)) - {MANIFEST, HEADER, LOCK}
        store.remove([MANIFEST, *ours, HEADER])  # If this is cut short, it can be run again.
    store.remove([LOCK])
    return sorted(name for name in names if not is_ours(name))


def _needed(images: pa.Table, manifest: Manifest, rows_per_chunk: int) -> set[Chunk]:
    """The chunks that the table's rows lie in."""
    columns = [images[name].to_pylist() for name in ("split", "section", "row")]
    places = list(zip(*columns, strict=True))
    for side in manifest.views.keys() - manifest.counts.keys():
        places += [(side, side, row) for row in images[f"{side}_row"].drop_null().to_pylist()]
    runs = {(split, section, row // rows_per_chunk) for split, section, row in places}
    return {
        Chunk(section, view, number)
        for split, section, number in runs
        for view in manifest.views[split]
    }


def _wrong_metadata(store: Store, header: Header, inventory: Inventory) -> list[str]:
    """It is derived from the receipts, so it can be judged only when they are whole."""
    findings = []
    for name, expected in zarr_metadata(header, inventory.receipts).items():
        with suppress(FileNotFoundError):
            if store.read(name) == expected:
                continue
        findings.append(f"{name} does not describe the chunks")
    return findings
