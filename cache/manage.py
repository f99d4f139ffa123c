"""List, verify and delete caches."""

from dataclasses import dataclass
from pathlib import Path

from cache.format import HEADER, MANIFEST, Chunk, Header, Manifest, is_ours
from cache.inventory import take_inventory
from cache.storage import LOCK, open_storage


@dataclass(frozen=True)
class Summary:
    location: str
    header: Header
    manifest: Manifest | None  # None while the first run is unfinished.
    n_bytes: int


def summarise(location: str | Path) -> Summary | None:
    storage = open_storage(location)
    if (header := Header.load(storage)) is None:
        return None
    n_bytes = sum(entry.n_bytes for entry in storage.entries().values())
    return Summary(storage.location, header, Manifest.load(storage), n_bytes)


def verify(location: str | Path) -> list[str]:
    """Read every byte, and return a finding for each damaged file. The next run repairs them."""
    storage = open_storage(location)
    header = Header.require(storage)
    inventory = take_inventory(storage, header, thorough=True)
    findings = [finding for found in inventory.damaged.values() for finding in found]
    if findings:
        inventory.remember(storage)
    if (manifest := Manifest.load(storage)) is None:
        return sorted([*findings, f"{MANIFEST} is missing or damaged"])
    tables = {
        name: manifest.table(storage, name) for name in manifest.checksums.keys() - {"receipts"}
    }
    findings += [
        f"{name}.parquet does not match the manifest" for name in tables if tables[name] is None
    ]
    if (images := tables["images"]) is not None:
        needed = set()
        columns = [images[name].to_pylist() for name in ("split", "section", "row")]
        for split, section, row in zip(*columns, strict=True):
            number = row // header.rows_per_chunk
            needed.update(Chunk(section, view, number) for view in manifest.views[split])
        for section in manifest.views.keys() - manifest.counts.keys():
            for row in images[f"{section}_row"].drop_null().to_pylist():
                number = row // header.rows_per_chunk
                needed.update(Chunk(section, view, number) for view in manifest.views[section])
        lost = needed - inventory.receipts.keys() - inventory.damaged.keys()
        findings += [f"{chunk.receipt} is missing" for chunk in lost]
    return sorted(findings)


def remove(location: str | Path) -> list[str]:
    """Delete a cache's own files, and return the names of any others, which stay."""
    storage = open_storage(location)
    Header.require(storage)
    with storage.lock():
        names = storage.entries().keys()
        ours = set(filter(is_ours, names)) - {MANIFEST, HEADER, LOCK}
        storage.remove([MANIFEST, *ours, HEADER])  # If this is cut short, it can be run again.
    storage.remove([LOCK])
    return sorted(name for name in names if not is_ours(name))
