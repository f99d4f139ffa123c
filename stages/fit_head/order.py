"""The order in which an epoch visits images and views.

It shuffles the cache's blocks, cuts them into windows, and shuffles within each. A window is then
a few hundred large reads. The order is the same wherever the cache is held, and so is the model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int


@dataclass(frozen=True)
class Window:
    ids: Int[np.ndarray, " image"]  # A whole number of batches.
    views: Int[np.ndarray, "image view"]  # Two different views of each image, or its only one.


def repeats(labels: Int[np.ndarray, " image"]) -> Int[np.ndarray, " image"]:
    """How often an epoch shows each image: a class n times rarer than average, √n times."""
    counts = np.bincount(labels)
    return np.sqrt(counts[counts > 0].mean() / counts[labels]).round().clip(1).astype(int)


def windows(
    blocks: Sequence[np.ndarray],
    n_views: int,
    n_images: int,
    images_per_window: int,
    rng: np.random.Generator,
) -> Iterator[Window]:
    """Visit `n_images` images, starting over if the blocks hold fewer."""
    shuffled = [blocks[index] for index in rng.permutation(len(blocks))]
    first = rng.integers(n_views, size=len(blocks))
    second = (first + rng.integers(1, max(2, n_views), size=len(blocks))) % n_views
    pairs = np.stack([first, second][:n_views], 1).repeat([len(block) for block in shuffled], 0)
    ids = np.concatenate(shuffled)
    for start in range(0, n_images, images_per_window):
        at = (start + rng.permutation(min(images_per_window, n_images - start))) % len(ids)
        yield Window(ids[at], pairs[at])
