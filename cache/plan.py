"""Give every key a row, and work out which chunks remain to be written.

All views of a section share one numbering of rows. New keys fill the lowest free chunks in sorted
order, so a resumed run writes exactly the chunks of an unbroken one. Keys are content hashes, so
that order is also a shuffle.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import count, zip_longest

from cache.format import Chunk
from cache.inventory import Inventory


@dataclass(frozen=True)
class Want:
    """Keys that need these views. A key's row may be in any of `also_in` instead of `section`."""

    section: str
    keys: Collection[str]
    views: Sequence[str]
    also_in: Sequence[str] = ()


@dataclass(frozen=True)
class Job:
    """The views to write for one run of rows. An empty key is a row whose source has gone."""

    section: str
    number: int
    keys: list[str]
    views: list[str]

    @property
    def chunks(self) -> list[Chunk]:
        return [Chunk(self.section, view, self.number) for view in self.views]


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    rows: dict[str, dict[str, tuple[str, int]]] = field(default_factory=dict)  # Want, key: place.
    chunks: set[Chunk] = field(default_factory=set)  # All that the rows rely on.


def make_plan(wants: Sequence[Want], inventory: Inventory, rows_per_chunk: int) -> Plan:
    members = _members(inventory)
    plan = Plan()
    for want in wants:
        rows = plan.rows[want.section] = {}
        homeless = set(want.keys)
        for section, number in sorted(members):
            if section == want.section or section in want.also_in:
                chunks = [Chunk(section, view, number) for view in want.views]
                for key, row in _usable(members[section, number], chunks, inventory):
                    if key in homeless:
                        homeless.remove(key)
                        rows[key] = (section, number * rows_per_chunk + row)
                        plan.chunks.update(chunks)
        # Keys that another section holds get chunks of their own, which can then be copied.
        moved = homeless and homeless & held_rows(inventory, want.views[0], want.section).keys()
        runs = [
            new[start : start + rows_per_chunk]
            for new in (sorted(moved), sorted(homeless - moved))
            for start in range(0, len(new), rows_per_chunk)
        ]
        free = (number for number in count() if (want.section, number) not in members)
        for keys, number in zip(runs, free, strict=False):
            members[want.section, number] = keys
            for row, key in enumerate(keys, number * rows_per_chunk):
                rows[key] = (want.section, row)
            plan.chunks.update(Chunk(want.section, view, number) for view in want.views)

    available = set().union(*(want.keys for want in wants))
    missing = defaultdict(list)
    for chunk in sorted(plan.chunks):
        if not inventory.is_whole(chunk):
            missing[chunk.section, chunk.number].append(chunk.view)
    for (section, number), views in missing.items():
        keys = [key if key in available else "" for key in members[section, number]]
        plan.jobs.append(Job(section, number, keys, views))
    return plan


def held_rows(inventory: Inventory, view: str, but: str = "") -> dict[str, tuple[Chunk, int]]:
    """A whole chunk that holds each key's view, and its row there, in any section `but` one."""
    return {
        key: (chunk, row)
        for chunk, receipt in sorted(inventory.receipts.items())
        if chunk.view == view and chunk.section != but and inventory.is_whole(chunk)
        for row, key in enumerate(receipt.keys.astype(str).tolist())
    }


def _members(inventory: Inventory) -> dict[tuple[str, int], list[str]]:
    """The key that owns each row, in whichever view still records it."""
    members: dict[tuple[str, int], list[str]] = {}
    for (section, _, number), receipt in sorted(inventory.receipts.items()):
        known = members.get((section, number), [])
        recorded = receipt.keys.astype(str).tolist()
        members[section, number] = [a or b for a, b in zip_longest(known, recorded, fillvalue="")]
    return members


def _usable(keys: list[str], chunks: list[Chunk], inventory: Inventory) -> list[tuple[str, int]]:
    """The keys, with their rows, that each of these chunks holds or is yet to be given."""
    held = [
        set(inventory.receipts[chunk].keys.astype(str).tolist())
        for chunk in chunks
        if inventory.is_whole(chunk)
    ]
    everywhere = set(keys).intersection(*held)
    return [(key, row) for row, key in enumerate(keys) if key in everywhere]
