"""Folders that appear whole or not at all."""

from collections.abc import Callable, Iterable
from pathlib import Path

import xxhash
from filelock import FileLock

from cache.atomic import replacing_folder


def build_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Return `folder`, first having `fill` write its contents if it does not exist."""
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if not folder.is_dir():
            with replacing_folder(folder) as draft:
                fill(draft)
    return folder


def fingerprint(files: Iterable[Path]) -> str:
    """A few characters for a folder's name, which change when any file it is made from does."""
    stamps = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    return xxhash.xxh3_64_hexdigest(ascii(stamps).encode())
