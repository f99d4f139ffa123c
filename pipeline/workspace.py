"""The current folder's `features/` and `runs/`, and what was last made in them."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cache.errors import PipelineError
from cache.storage import write_atomically
from stages.console import note
from stages.fit_head.config import FitConfig

FEATURES, RUNS = Path("features"), Path("runs")
LAST_CACHE, LAST_RUN = FEATURES / "last.json", RUNS / "last.json"
INERT = ("memory_gb", "checkpoint_seconds")  # Settings that leave the model as it is.


def point(pointer: Path, location: str | Path, **facts: Any) -> None:
    """Write a small file that stands for a cache or a run. The same facts give the same bytes."""
    if pointer.exists():
        _follow(pointer)  # Only a pointer is ever replaced.
    record = {"location": str(location), **facts}
    write_atomically(pointer, json.dumps(record, indent=1, sort_keys=True).encode() + b"\n")


def find_cache(features: str | Path | None) -> str:
    """`features` is a cache, a file that points to one, or None for the last one."""
    if features is None:
        return _last(LAST_CACHE, "cache", "`pipeline embed`, or pass --features")
    path = Path(features).expanduser()
    return _follow(path) if path.is_file() else str(features)


def find_run(run: str | Path | None) -> Path:
    return Path(run or _last(LAST_RUN, "run", "`pipeline fit-head`, or pass --run")).expanduser()


def run_folder(features: str, config: FitConfig) -> Path:
    """A name for each different model, so that none replaces another."""
    import xxhash

    changed = [
        f"{name}{value}"
        for name, value in asdict(config).items()
        if value is not None and name not in ("head", "recipe", "seed", *INERT)
    ]
    if len(changed) > 2:
        changed = [xxhash.xxh32_hexdigest(repr(changed).encode())]
    cache = Path(features).expanduser().absolute()
    name = cache.name
    if cache.parent != FEATURES.absolute():  # Caches elsewhere may share a name.
        name += "-" + xxhash.xxh32_hexdigest(str(cache).encode())[:4]
    words = [name, config.head, config.resolve(0).name, *changed, f"seed{config.seed}"]
    return RUNS / re.sub(r"[^\w.-]", "_", "-".join(words))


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
