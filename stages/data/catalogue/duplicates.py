"""Cluster photos that are the same or nearly so, in time that grows as n log n.

Each round sorts the photos by which side of some random planes their sketches lie on, which puts
similar ones close together. Within each block of that order, every photo is compared in detail
with its nearest neighbour from another cluster.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from stages.data.catalogue.groups import components
from stages.data.catalogue.signature import SIGNATURE_BYTES, same_shot, sketch

N_ROUNDS = 32
N_PLANES = 24
PHOTOS_PER_BLOCK, BLOCKS_PER_TASK = 256, 8
MIN_COSINE = 0.8
BATCH = 4096


def clusters(signatures: np.ndarray) -> np.ndarray:
    """For each row of signature bytes, the first row that a chain of near copies links it to."""
    return link(signatures, sketch, MIN_COSINE, same_shot)


def link(
    signatures: np.ndarray,
    sketch: Callable[[np.ndarray], np.ndarray],
    min_cosine: float,
    are_alike: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Cluster by `are_alike`, which is asked only of pairs whose sketches lie close."""
    rows = signatures.view(f"V{SIGNATURE_BYTES}").ravel()
    _, first, copy_of = np.unique(rows, return_index=True, return_inverse=True)
    lowest = first[copy_of]
    if len(first) < 2:
        return lowest
    n_photos = len(signatures)
    sketches = np.concatenate([sketch(signatures[batch]) for batch in _batches(first, BATCH)])
    rng = np.random.default_rng(0)
    tried: set[tuple[int, int]] = set()
    for _ in range(N_ROUNDS):
        candidates = first[_neighbours(sketches, lowest[first], min_cosine, rng)]
        pairs = {(a, b) for a, b in np.sort(candidates).tolist()} - tried
        if not pairs and len(first) <= PHOTOS_PER_BLOCK:  # Every round would be the same.
            break
        tried |= pairs
        for batch in _batches(np.array(sorted(pairs)), BATCH):
            links = batch[are_alike(signatures[batch[:, 0]], signatures[batch[:, 1]])]
            lowest = components(n_photos, *lowest[links].T)[lowest]
    return lowest


def _neighbours(
    sketches: np.ndarray, cluster: np.ndarray, min_cosine: float, rng: np.random.Generator
) -> np.ndarray:
    """Pairs of a sketch and the nearest in its block that is from another cluster, if close."""
    planes = rng.standard_normal((sketches.shape[1], N_PLANES), np.float32)
    order = np.argsort((sketches @ planes > 0) @ 2 ** np.arange(N_PLANES), kind="stable")
    # The last block is filled with copies of its last photo, which find only what that one does.
    size = min(PHOTOS_PER_BLOCK, len(order))
    blocks = np.pad(order, (0, -len(order) % size), "edge").reshape(-1, size)

    def pairs_within(blocks: np.ndarray) -> np.ndarray:
        cosine = sketches[blocks] @ sketches[blocks].mT
        cosine[cluster[blocks, None] == cluster[blocks[:, None]]] = 0
        nearest = cosine.argmax(axis=2)
        is_close = np.take_along_axis(cosine, nearest[..., None], 2)[..., 0] > min_cosine
        return np.stack([blocks, np.take_along_axis(blocks, nearest, 1)], 2)[is_close]

    with ThreadPoolExecutor() as pool:
        return np.concatenate(list(pool.map(pairs_within, _batches(blocks, BLOCKS_PER_TASK))))


def _batches(items: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (items[start : start + size] for start in range(0, len(items), size))
