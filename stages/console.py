"""Notes and progress bars, on standard error."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice

LOG_SECONDS = 15


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(title: str, total: int, unit: str, done: int = 0) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar. What is `done` already does not count in its rate."""
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else LOG_SECONDS
    with tqdm(
        desc=title,
        total=total,
        initial=done,
        unit=f" {unit}",
        mininterval=interval,
        maxinterval=interval * 2,
        smoothing=0.05,
        disable=total == 0,
    ) as bar:
        yield bar.update


def some(items: Collection[str], n_shown: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(islice(items, n_shown))
    return shown if len(items) <= n_shown else f"{shown} and {len(items) - n_shown:,} more"
