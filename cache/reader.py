"""Read rows of a finished cache. Every byte returned has passed its checksum."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from cache.chunks import Receipt, Shard
from cache.errors import PipelineError
from cache.format import MANIFEST, Chunk, Damaged, Header, Manifest, from_parquet
from cache.inventory import READERS
from cache.quantisers import QUANTISERS, Arrays
from cache.store import absolute, open_store


class Cache:
    """A cache as its last finished run left it. An `id` is a row number of `images`."""

    def __init__(self, location: str | Path) -> None:
        self.store = open_store(location)
        self.location = self.store.location
        self.header = Header.require(self.store)
        self.quantiser = QUANTISERS[self.header.storage]
        manifest = Manifest.load(self.store)
        if manifest is None:
            raise PipelineError(
                f"{location} is unfinished or damaged: it has no whole {MANIFEST}. Run the same "
                "`pipeline embed` command again, which resumes and repairs."
            )
        self.manifest = manifest
        self.images = self._table("images")
        self._keys = np.array(self.images["hash"].to_pylist(), "S")
        sections = self.images["section"].combine_chunks().dictionary_encode()
        self._section_names: list[str] = sections.dictionary.to_pylist()
        self._sections = sections.indices.to_numpy()
        self._rows = self.images["row"].to_numpy()
        self._receipts: dict[Chunk, Receipt] = {}

    @cached_property
    def annotations(self) -> pa.Table | None:
        return self._table("annotations") if "annotations" in self.manifest.checksums else None

    @property
    def address(self) -> str:
        return absolute(self.location)

    def ids(self, split: str) -> np.ndarray:
        """The split's images, in the order in which they are stored."""
        ids = np.flatnonzero(self.images["split"].to_numpy() == split)
        return ids[np.lexsort((self._rows[ids], self._sections[ids]))]

    def blocks(self, ids: np.ndarray) -> list[np.ndarray]:
        """Group `ids`, given in stored order, by the block that is read to get them."""
        blocks = self._rows[ids] // self.header.rows_per_block
        return np.split(ids, np.flatnonzero(np.diff(blocks) | np.diff(self._sections[ids])) + 1)

    def shards(self, view: str, id: int) -> dict[str, Shard]:
        """The arrays of a view that image `id` has."""
        section = self._section_names[self._sections[id]]
        number = int(self._rows[id]) // self.header.rows_per_chunk
        return self._receipt(Chunk(section, view, number)).shards

    def read(self, view: str, ids: np.ndarray, into: Arrays | None = None) -> Arrays:
        """Return a view's arrays, as stored, with a row for each id."""
        sections = [
            (self._section_names[code], np.flatnonzero(self._sections[ids] == code))
            for code in np.unique(self._sections[ids])
        ]
        return self._gather(view, sections, self._rows[ids], self._keys[ids], into)

    def read_section(self, section: str, view: str) -> tuple[np.ndarray, Arrays]:
        """Return the ids that have a row in a side section, and that section's arrays."""
        column = self.images[f"{section}_row"]
        ids = np.flatnonzero(column.is_valid().to_numpy())
        rows = column.drop_null().to_numpy()
        return ids, self._gather(view, [(section, np.arange(len(ids)))], rows, self._keys[ids])

    def scan(self, view: str, ids: np.ndarray, n_rows: int) -> Iterator[tuple[np.ndarray, Arrays]]:
        """Read a view in pieces, one ahead of the caller."""
        pieces = (ids[start : start + n_rows] for start in range(0, len(ids), n_rows))
        return read_ahead(lambda piece: (piece, self.read(view, piece)), pieces)

    def _gather(
        self,
        view: str,
        sections: list[tuple[str, np.ndarray]],
        rows: np.ndarray,
        keys: np.ndarray,
        into: Arrays | None = None,
    ) -> Arrays:
        runs = [run for section, at in sections for run in self._runs(section, view, rows, at)]
        if not runs:
            return {}
        arrays = into or {
            array: torch.from_numpy(np.empty((len(rows), *shard.shape), shard.dtype))
            for array, shard in self._receipt(runs[0][0]).shards.items()
        }
        targets = {array: tensor.numpy() for array, tensor in arrays.items()}
        per_block = self.header.rows_per_block

        def fill(chunk: Chunk, at: np.ndarray) -> None:
            receipt, offsets = self._receipt(chunk), rows[at] % self.header.rows_per_chunk
            if offsets[-1] >= len(receipt.keys) or (receipt.keys[offsets] != keys[at]).any():
                raise Damaged(self.store, chunk.receipt, "lists other images than the table")
            blocks = range(offsets[0] // per_block, offsets[-1] // per_block + 1)
            whole = len(at) == len(blocks) * per_block and _is_range(at) and _is_range(offsets)
            for array, target in targets.items():
                shard = receipt.shards[array]
                if whole:  # Straight from the file to its place.
                    shard.read(self.store, self.header, blocks, target[at[0] : at[-1] + 1])
                else:
                    stored = shard.read(self.store, self.header, blocks)
                    target[at] = stored[offsets - blocks.start * per_block]

        with ThreadPoolExecutor(min(READERS, len(runs))) as pool:
            list(pool.map(fill, *zip(*runs, strict=True)))
        return arrays

    def _runs(
        self, section: str, view: str, rows: np.ndarray, at: np.ndarray
    ) -> list[tuple[Chunk, np.ndarray]]:
        """Split the positions `at` into runs whose rows lie in consecutive blocks of one chunk."""
        at = at[np.argsort(rows[at], kind="stable")]
        numbers = rows[at] // self.header.rows_per_chunk
        breaks = (np.diff(numbers) > 0) | (np.diff(rows[at] // self.header.rows_per_block) > 1)
        return [
            (Chunk(section, view, int(rows[run[0]]) // self.header.rows_per_chunk), run)
            for run in np.split(at, np.flatnonzero(breaks) + 1)
            if len(run)
        ]

    def _receipt(self, chunk: Chunk) -> Receipt:
        if chunk not in self._receipts:
            self._receipts[chunk] = Receipt.load(self.store, chunk)
        return self._receipts[chunk]

    def _table(self, name: str) -> pa.Table:
        return from_parquet(self.manifest.read(self.store, name))


def read_ahead[Item, Result](
    load: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `load(item)` for each item, loading the next while the caller uses this one."""
    with ThreadPoolExecutor(1) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _is_range(index: np.ndarray) -> bool:
    return bool((np.diff(index) == 1).all())
