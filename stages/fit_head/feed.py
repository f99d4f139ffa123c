"""Batches of quantised views, from the device's memory, from RAM, or streamed from the store."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import torch
from jaxtyping import Int

from cache.quantisers import Arrays
from cache.reader import read_ahead
from stages.console import note
from stages.data.features import TOKENS_PER_PIECE, Features
from stages.devices import training_dtype, upload
from stages.fit_head.order import Window

WINDOW_BYTES = 2**27
LOAD_BYTES = 2**27
WORKING_BYTES = 2**30  # Left for training itself; a GPU leaves several times this.
CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class Feed:
    """Holds `views` of the images `ids` in the fastest place that has room."""

    def __init__(
        self,
        features: Features,
        ids: np.ndarray,
        views: Sequence[str],
        device: torch.device,
        memory_gb: float | None = None,
    ) -> None:
        self.features, self.ids, self.views, self.device = features, ids, views, device
        self._labels = torch.from_numpy(features.label_sets(features.classes))
        self._shards = features.shards(views[0], ids[0])
        self._view_bytes = sum(shard.row_bytes for shard in self._shards.values())
        n_bytes = len(ids) * len(views) * self._view_bytes
        self.home = _home(n_bytes, device, memory_gb)
        place = "streaming them from the store" if self.home is None else f"held on {self.home}"
        note(f"{len(ids):,} images in {len(views)} view(s) are {n_bytes / 1e9:.2f} GB, {place}.")
        self._places = np.zeros(len(features.images), int)
        self._places[ids] = np.arange(len(ids))
        sizes = [len(block) for block in features.blocks(ids)]
        self._block_of = np.arange(len(sizes)).repeat(sizes)  # For each place in `ids`.
        self._block_edges = np.cumsum([0, *sizes])
        self._held = {} if self.home is None else self._load(self.home)

    @torch.no_grad()
    def precompute(
        self, function: Callable[[torch.Tensor], torch.Tensor] | None, ids: np.ndarray
    ) -> None:
        """Have batches of `ids` bring this function of their tokens, if those are on the device."""
        self._held.pop("constants", None)
        if not function or self.home != self.device:
            return
        is_wanted = np.tile(np.isin(self.ids, ids), len(self.views))
        rows = torch.from_numpy(np.flatnonzero(is_wanted)).to(self.device)
        step = max(1, TOKENS_PER_PIECE[self.device.type] // self.features.grid.n_patches)
        decode, dtype = self.features.quantiser.decode, training_dtype(self.device)
        pieces = ({name: a[at] for name, a in self._held.items()} for at in rows.split(step))
        values = torch.cat([function(decode(piece, dtype)) for piece in pieces])
        self._held["constants"] = values.new_zeros(len(is_wanted), *values.shape[1:])
        self._held["constants"][rows] = values

    def images_per_window(self, batch_size: int) -> int:
        return max(4, WINDOW_BYTES // (2 * self._view_bytes * batch_size)) * batch_size

    def batches(self, windows: Iterable[Window], batch_size: int) -> Iterator[Arrays]:
        """Each batch has `batch_size` first views, then any second views, and `labels`."""
        resident = self.home == self.device
        fetched = map(self._fetch, windows) if resident else read_ahead(self._fetch, windows)
        for window, pool, rows in fetched:
            pool = {name: upload(array, self.device) for name, array in pool.items()}
            order = _by_batch(torch.from_numpy(rows), batch_size)
            labels = _by_batch(
                self._labels[window.ids[:, None].repeat(rows.shape[1], 1)], batch_size
            )
            order, labels = upload(order, self.device), upload(labels, self.device)
            for at, label in zip(order, labels, strict=True):
                yield {name: a.index_select(0, at) for name, a in pool.items()} | {"labels": label}

    def _fetch(self, window: Window) -> tuple[Window, Arrays, np.ndarray]:
        """Return arrays that hold the window's views, and the row of each view in them."""
        if self.home is None:
            return window, *self._stream(window)
        rows = window.views * len(self.ids) + self._places[window.ids, None]
        if self.home == self.device:
            return window, self._held, rows
        pool = self._pool(rows.size)
        for name, array in self._held.items():
            torch.index_select(array, 0, torch.from_numpy(rows).flatten(), out=pool[name])
        return window, pool, np.arange(rows.size).reshape(rows.shape)

    def _stream(self, window: Window) -> tuple[Arrays, np.ndarray]:
        """Read whole blocks in stored order, which the reader can do without copying them."""
        places, edges = self._places[window.ids], self._block_edges
        blocks = self._block_of[places]
        wanted, which = np.unique(window.views * len(edges) + blocks[:, None], return_inverse=True)
        views, numbers = np.divmod(wanted, len(edges))
        pieces = [self.ids[edges[number] : edges[number + 1]] for number in numbers]
        ids, starts = np.concatenate(pieces), np.cumsum([0, *map(len, pieces)])
        pool = self._pool(len(ids))
        bounds = starts[np.searchsorted(views, range(len(self.views) + 1))]
        for view, (start, stop) in zip(self.views, pairwise(bounds), strict=True):
            self.features.read(view, ids[start:stop], {n: a[start:stop] for n, a in pool.items()})
        return pool, starts[which.reshape(window.views.shape)] + (places - edges[blocks])[:, None]

    def _pool(self, n_rows: int) -> Arrays:
        return self._empty(n_rows, torch.device("cpu"), pinned=self.device.type == "cuda")

    def _load(self, home: torch.device) -> Arrays:
        held = self._empty(len(self.ids) * len(self.views), home)
        step = max(1, LOAD_BYTES // self._view_bytes)
        for number, view in enumerate(self.views):
            for start in range(0, len(self.ids), step):
                ids, first = self.ids[start : start + step], number * len(self.ids) + start
                places = {name: array[first : first + len(ids)] for name, array in held.items()}
                if home.type == "cpu":
                    self.features.read(view, ids, places)
                else:
                    for name, array in self.features.read(view, ids, self._pool(len(ids))).items():
                        places[name].copy_(array, non_blocking=True)
        return held

    def _empty(self, n_rows: int, device: torch.device, pinned: bool = False) -> Arrays:
        return {
            name: torch.empty(
                (n_rows, *shard.shape),
                dtype=getattr(torch, shard.dtype.name),
                device=device,
                pin_memory=pinned,
            )
            for name, shard in self._shards.items()
        }


def _by_batch(values: Int[torch.Tensor, "image view ..."], batch_size: int) -> torch.Tensor:
    return values.unflatten(0, (-1, batch_size)).transpose(1, 2).flatten(1, 2)


def _home(n_bytes: int, device: torch.device, memory_gb: float | None) -> torch.device | None:
    if memory_gb is not None and n_bytes > memory_gb * 1e9:
        return None
    if device.type == "cuda" and n_bytes + 6 * WORKING_BYTES < torch.cuda.mem_get_info(device)[0]:
        return device
    n_processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if n_bytes + WORKING_BYTES < 0.8 * free_memory() / n_processes:
        return torch.device("cpu")
    return None


def free_memory() -> int:
    """The RAM that this process can still take, within a container's or a cluster job's limit."""
    limits = []
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controller, path = line.split(":", 2)
            name = "memory.limit_in_bytes" if controller else "memory.max"
            for group in (Path(path), *Path(path).parents):
                with suppress(OSError, ValueError):  # Without a limit: no file, or "max".
                    limits.append(
                        int((CGROUPS / controller / group.relative_to("/") / name).read_text())
                    )
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in limits)])
