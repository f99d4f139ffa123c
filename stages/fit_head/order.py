"""The order in which an epoch visits images and views.

It shuffles runs of stored images, cuts them into windows, and shuffles within each. A window then
takes few, large reads. The order is the same wherever the cache is held, and so is the model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

MIN_RUNS, MAX_BLOCKS_PER_RUN = 256, 16  # Longer runs are read faster, and shuffle less well.
SORTED_FROM = 0.05  # How much more often than by chance neighbouring blocks start with one class.


@dataclass(frozen=True)
class Window:
    ids: Int[np.ndarray, " image"]  # A whole number of batches.
    views: Int[np.ndarray, "image view"]  # One view of each image, or two different ones.


def repeats(labels: Int[np.ndarray, " image"]) -> Int[np.ndarray, " image"]:
    """How often an epoch shows each image: a class n times rarer than average, √n times."""
    counts = np.bincount(labels)
    return np.sqrt(counts[counts > 0].mean() / counts[labels]).round().clip(1).astype(int)


def runs(blocks: list[np.ndarray], labels: Int[np.ndarray, " image"]) -> list[np.ndarray]:
    """Join a large cache's neighbouring blocks, unless it grew class by class."""
    step = min(len(blocks) // MIN_RUNS, MAX_BLOCKS_PER_RUN)
    if step < 2:
        return blocks
    firsts = labels[[block[0] for block in blocks]]
    chance = np.square(np.bincount(firsts) / len(firsts)).sum()
    if (firsts[1:] == firsts[:-1]).mean() > chance + SORTED_FROM:
        return blocks
    return [np.concatenate(blocks[start : start + step]) for start in range(0, len(blocks), step)]


def windows(
    blocks: Sequence[np.ndarray],
    n_views: int,
    n_images: int,
    images_per_window: int,
    rng: np.random.Generator,
    views_per_image: int = 2,
) -> Iterator[Window]:
    """Visit `n_images` images, starting over if the blocks hold fewer."""
    shuffled = [blocks[index] for index in rng.permutation(len(blocks))]
    first = rng.integers(n_views, size=len(blocks))
    second = (first + rng.integers(1, max(2, n_views), size=len(blocks))) % n_views
    pairs = np.stack([first, second][: min(n_views, views_per_image)], 1)
    pairs = pairs.repeat([len(block) for block in shuffled], 0)
    ids = np.concatenate(shuffled)
    for start in range(0, n_images, images_per_window):
        at = (start + rng.permutation(min(images_per_window, n_images - start))) % len(ids)
        yield Window(ids[at], pairs[at])
