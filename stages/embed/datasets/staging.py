"""Folders that appear whole or not at all."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import xxhash
from filelock import FileLock

from cache.errors import PipelineError


def build_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Return `folder`, first having `fill` write its contents if it does not exist.

    A run that is killed leaves only a hidden draft, which the next run replaces.
    """
    if folder.is_dir():
        return folder
    draft = folder.with_name(f".{folder.name}.partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if not folder.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                try:
                    fill(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise PipelineError(
            f"Cannot write {folder}: {error}. Check the free space and permissions, and run again."
        ) from error
    return folder


def fingerprint(files: Iterable[Path]) -> str:
    """A few characters for a folder's name, which change when any file it is made from does."""
    stamps = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    return xxhash.xxh3_64_hexdigest(ascii(stamps).encode())
