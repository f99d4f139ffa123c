"""Connected components."""

import numpy as np


def components(n_items: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each item, the lowest item that the links `left[i]`-`right[i]` connect it to."""
    lowest = np.arange(n_items)
    while (lowest[left] != lowest[right]).any():
        ends = lowest[left], lowest[right]
        np.minimum.at(lowest, np.maximum(*ends), np.minimum(*ends))
        while (lowest != lowest[lowest]).any():
            lowest = lowest[lowest]
    return lowest
