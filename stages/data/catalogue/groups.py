"""Decide which photos must stay on one side of any split."""

from collections.abc import Sequence

import numpy as np

from stages.data import NEAR_COPIES


def components(n_items: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each item, the lowest item that the links `left[i]`-`right[i]` connect it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(left), bool), (left, right)), (n_items, n_items))
    _, labels = connected_components(links, directed=False)
    return np.unique(labels, return_index=True)[1][labels]


def merge_groups(
    given: Sequence[str | None], clusters: np.ndarray, hashes: Sequence[str]
) -> list[str | None]:
    """Join the user's groups and the clusters of near duplicates wherever they share a photo.

    A merged group takes the first of its given names, or else a name made from its photos'
    content, so that it does not depend on their paths. A photo on its own has no group.
    """
    first_of: dict[str, int] = {}
    mates = [i if name is None else first_of.setdefault(name, i) for i, name in enumerate(given)]
    photos = np.arange(len(given))
    merged = components(len(given), np.tile(photos, 2), np.concatenate([clusters, mates]))

    names: dict[int, str] = {}
    for name in sorted(first_of):
        names.setdefault(merged[first_of[name]], name)
    in_company = np.flatnonzero(np.bincount(merged)[merged] > 1).tolist()
    for photo in sorted(in_company, key=hashes.__getitem__):
        names.setdefault(merged[photo], f"{NEAR_COPIES}{hashes[photo][:16]}")
    return [names.get(first) for first in merged.tolist()]
