"""A cache's tokens as a dask array."""

import functools
from typing import TYPE_CHECKING

import numpy as np
import torch

from cache.errors import PipelineError
from cache.reader import Cache

if TYPE_CHECKING:
    import dask.array


def lazy_tokens(
    cache: Cache, view: str, ids: np.ndarray, grid: tuple[int, int]
) -> "dask.array.Array":
    """Image by row by column by width, in float32. `ids` are best given in stored order."""
    import dask.array

    width = cache.shards(view, ids[0])["cls"].shape[0]
    n_rows = cache.header.rows_per_chunk
    read = functools.partial(_read, cache.address, cache.manifest.digest, view, grid)
    return dask.array.from_array(ids, n_rows).map_blocks(
        read,
        chunks=(tuple(map(len, np.split(ids, range(n_rows, len(ids), n_rows)))), *grid, width),
        new_axis=(1, 2, 3),
        meta=np.empty((0, 0, 0, 0), np.float32),
    )


def _read(
    address: str, digest: str, view: str, grid: tuple[int, int], ids: np.ndarray
) -> np.ndarray:
    cache = _open(address, digest)
    return cache.quantiser.decode(cache.read(view, ids), torch.float32).unflatten(1, grid).numpy()


@functools.lru_cache(maxsize=4)
def _open(address: str, digest: str) -> Cache:
    """Each worker opens the cache for itself, once."""
    cache = Cache(address)
    if cache.manifest.digest != digest:
        raise PipelineError(f"{address} has been updated since it was opened. Open it again.")
    return cache
