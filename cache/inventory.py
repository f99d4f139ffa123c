"""Which of a cache's chunks are whole."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from cache.chunks import Receipt
from cache.format import CHECKED, Chunk, Damaged, Header, checksum, to_json
from cache.store import Entry, Store

READERS = 16


@dataclass
class Inventory:
    receipts: dict[Chunk, Receipt] = field(default_factory=dict)  # Damaged chunks' too.
    damaged: dict[Chunk, list[str]] = field(default_factory=dict)  # A finding for each file.

    def is_whole(self, chunk: Chunk) -> bool:
        return chunk in self.receipts and chunk not in self.damaged

    def remember(self, store: Store) -> None:
        """Record the whole chunks, so that they need not be read while their files stay put."""
        entries = store.entries()
        stamps = {
            chunk.receipt: _stamp(chunk, receipt, entries)
            for chunk, receipt in self.receipts.items()
            if self.is_whole(chunk)
        }
        store.write(CHECKED, to_json(stamps))


def take_inventory(store: Store, header: Header, *, thorough: bool = False) -> Inventory:
    """Check every chunk whose files have changed since the last check or, if thorough, all."""
    entries = store.entries()
    try:
        checked = {} if thorough else json.loads(store.read(CHECKED))
    except (FileNotFoundError, ValueError):
        checked = {}
    inventory = Inventory()

    def inspect(chunk: Chunk) -> None:
        try:
            receipt = inventory.receipts[chunk] = Receipt.load(store, chunk)
        except Damaged as damage:
            inventory.damaged[chunk] = [damage.finding]
            return
        if checked.get(chunk.receipt) != _stamp(chunk, receipt, entries):
            for shard in receipt.shards.values():
                try:
                    shard.check(store, header)
                except Damaged as damage:
                    inventory.damaged.setdefault(chunk, []).append(damage.finding)

    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(inspect, filter(None, map(Chunk.of_receipt, entries))))
    return inventory


def _stamp(chunk: Chunk, receipt: Receipt, entries: dict[str, Entry]) -> str:
    names = [chunk.receipt, *(shard.name for shard in receipt.shards.values())]
    return checksum(repr([entries.get(name) for name in names]).encode())
