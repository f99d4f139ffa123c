"""Name and write output files. Only our own earlier output is ever replaced."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import xxhash

from cache.atomic import replacing
from cache.errors import PipelineError

LONGEST_NAME = 50  # Characters, of up to four bytes each.


def tag(name: str | Path) -> str:
    """A short hash that tells files or folders of the same name apart."""
    return xxhash.xxh3_64_hexdigest(os.fsencode(name))[:10]


def replacing_own(path: Path, is_ours: Callable[[Path], bool]) -> AbstractContextManager[Path]:
    """Give a scratch file, which takes the place of `path` once it is whole."""
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_ours(path))):
        raise PipelineError(
            f"{path} exists and is not this command's output, so it is left alone. Choose another "
            "name, or remove it."
        )
    return replacing(path)
