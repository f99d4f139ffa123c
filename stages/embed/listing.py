"""Lists in messages."""

from collections.abc import Collection
from itertools import islice


def some(items: Collection[str], n_shown: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(islice(items, n_shown))
    return shown if len(items) <= n_shown else f"{shown} and {len(items) - n_shown:,} more"
