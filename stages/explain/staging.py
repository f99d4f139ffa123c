"""Replace folders of a run so that a failure leaves the old ones whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STAGING = ".staging"


@contextmanager
def staged(run: Path) -> Iterator[Path]:
    """Yield an empty folder. What is made in it moves into the run, which must be claimed."""
    _clear(run)  # After a command that was killed.
    new, old = run / STAGING / "new", run / STAGING / "old"
    try:
        new.mkdir(parents=True)
        old.mkdir()
        yield new
        for made in sorted(new.iterdir()):
            if os.path.lexists(run / made.name):
                (run / made.name).rename(old / made.name)
            made.rename(run / made.name)
    finally:
        _clear(run)


def _clear(run: Path) -> None:
    """Put back what was moved aside and not replaced, and delete the rest."""
    for aside in (run / STAGING / "old").glob("*"):
        if not os.path.lexists(run / aside.name):
            aside.rename(run / aside.name)
    shutil.rmtree(run / STAGING, ignore_errors=True)
