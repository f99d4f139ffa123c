"""Replace folders of a run so that a failure leaves the old ones whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STAGING = ".staging"


@contextmanager
def staged(run: Path) -> Iterator[Path]:
    """Yield an empty folder. What is made in it moves into the run, which must be claimed."""
    staging = run / STAGING
    shutil.rmtree(staging, ignore_errors=True)  # Left by a command that was killed.
    new, old = staging / "new", staging / "old"
    try:
        new.mkdir(parents=True)
        old.mkdir()
        yield new
        for made in sorted(new.iterdir()):
            target = run / made.name
            if target.exists() or target.is_symlink():
                target.rename(old / made.name)
            made.rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
