"""Files and folders that appear whole or not at all."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from cache.errors import PipelineError

_PARTIAL = re.compile(r"(.*/)?\.[0-9a-f]{32}\.partial")

Bytes = bytes | np.ndarray


def is_partial(name: str) -> bool:
    """Whether this is a file that `replacing` has yet to rename."""
    return bool(_PARTIAL.fullmatch(name))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to. A reader, or a crash, then finds the old file or the new one."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with _writing(path, partial):
        try:
            yield partial
            if path.exists():  # Else a power cut could take both versions.
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
            partial.replace(path)
        except BaseException:
            with suppress(OSError):
                partial.unlink()
            raise


def write_atomically(path: Path, *pieces: Bytes) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines(piece if isinstance(piece, bytes) else piece.data for piece in pieces)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, which then takes the place of `path`.

    The caller holds a lock, so the scratch names are fixed and a killed run's are cleared.
    """
    partial, old = (path.with_name(f".{path.name}.{state}") for state in ("partial", "old"))

    def clear() -> None:
        if old.exists() and not path.exists():
            old.rename(path)
        for scratch in (partial, old):
            shutil.rmtree(scratch, ignore_errors=True)

    with _writing(path, partial):
        clear()
        try:
            partial.mkdir()
            yield partial
            if path.exists():
                path.rename(old)
            partial.rename(path)
        finally:
            clear()


@contextmanager
def _writing(path: Path, partial: Path) -> Iterator[None]:
    """Name the path in an error. A full disk's own error has none, and a scratch name is no use."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        named = Path(error.filename or partial)
        if isinstance(error, BrokenPipeError) or not (
            named.is_relative_to(partial) or partial.is_relative_to(named)
        ):
            raise
        raise PipelineError(
            f"Cannot write {path}: {error.strerror or error}. Finished work is kept: put that "
            "right, then run the same command again."
        ) from error
