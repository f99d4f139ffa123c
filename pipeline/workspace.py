"""The current folder's `features/` and `runs/`, and what was last made in them."""

import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cache.atomic import write_atomically
from cache.errors import PipelineError
from stages.console import note
from stages.models.folder import DERIVED, MODEL, WEIGHTS

if TYPE_CHECKING:
    from stages.fit_head.config import FitConfig

Place = str | Path | None

FEATURES, RUNS = Path("features"), Path("runs")
LAST_CACHE, LAST_RUN = FEATURES / "last.json", RUNS / "last.json"
INERT = ("memory_gb", "checkpoint_seconds")  # Settings that leave the model as it is.


def point(pointer: Path, location: str | Path, **facts: Any) -> None:
    """Write a small file that stands for a cache or a run. The same facts give the same bytes."""
    check_pointer(pointer)
    record = {"location": str(location), **facts}
    write_atomically(pointer, json.dumps(record, indent=1, sort_keys=True).encode() + b"\n")


def check_pointer(pointer: Path) -> None:
    """Only a pointer is ever replaced."""
    if pointer.exists():
        _follow(pointer)
    folder = next(folder for folder in pointer.absolute().parents if folder.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise PipelineError(f"Cannot write {pointer}: {folder} is not a writable folder.")


def remember(pointer: Path, location: str | Path) -> None:
    """Record the last cache or run. The work is done by now, so a read-only folder is no error."""
    try:
        point(pointer, location)
    except PipelineError:
        note(f"{pointer} cannot be written, so name {location} in later commands.")


def find_cache(features: str | Path | None) -> str:
    """`features` is a cache, a file that points to one, or None for the last one."""
    if features is None:
        return _last(LAST_CACHE, "cache", "`pipeline embed`, or pass --features")
    path = Path(features).expanduser()
    return _follow(path) if path.is_file() else str(features)


def moved_cache(features: Place) -> str | None:
    """Where a run's cache is now, if the user says."""
    return find_cache(features) if features else None


def find_run(run: str | Path | None) -> Path:
    return Path(run or _last(LAST_RUN, "run", "`pipeline fit-head`, or pass --run")).expanduser()


def run_name(features: str, config: "FitConfig") -> str:
    import xxhash

    changed = [f"{name}{value}" for name, value in config.changes.items()]
    changed += [f"folds{config.folds}"] * (config.folds is not None)
    if len(changed) > 2:
        changed = [xxhash.xxh32_hexdigest(repr(changed).encode())]
    cache = Path(features).expanduser().absolute()
    name = cache.name
    if cache.parent != FEATURES.absolute():  # Caches elsewhere may share a name.
        name += "-" + xxhash.xxh32_hexdigest(str(cache).encode())[:4]
    words = [name, config.head, config.resolve().name, *changed, f"seed{config.seed}"]
    return re.sub(r"[^\w.-]", "_", "-".join(words))


def vacant_run(name: str) -> Path:
    """The first of NAME, NAME-2 and so on that holds no model, so that none replaces another."""
    return next(run for run in _numbered(name) if not (run / MODEL).exists())


def without_twin(run: Path, name: str) -> Path:
    """Drop a new run for an earlier one that has the very same model, and perhaps its report."""

    def files(folder: Path) -> list[bytes]:
        return [(folder / f).read_bytes() for f in (MODEL, WEIGHTS) if (folder / f).exists()]

    twin = next(earlier for earlier in _numbered(name) if files(earlier) == files(run))
    if twin != run and not any((run / derived).exists() for derived in DERIVED):
        shutil.rmtree(run)
        return twin
    return run


def _numbered(name: str) -> Iterator[Path]:
    return (RUNS / (f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))


def _last(pointer: Path, what: str, cure: str) -> str:
    if not pointer.exists():
        raise PipelineError(f"No {what} to use has been made in this folder. Run {cure}.")
    location = _follow(pointer)
    note(f"Using the last {what}, {location}.")
    return location


def _follow(pointer: Path) -> str:
    try:
        return json.loads(pointer.read_bytes())["location"]
    except (IsADirectoryError, KeyError, TypeError, ValueError):
        raise PipelineError(
            f"{pointer} is not a file that `pipeline embed --pointer` wrote. Name a cache's "
            "folder, or another file."
        ) from None
