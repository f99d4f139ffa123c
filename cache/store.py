"""Where a cache's files live: a local folder, or a URL that one of Zarr's stores opens."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple, Protocol

from filelock import FileLock, Timeout

from cache.atomic import Bytes, is_partial, write_atomically
from cache.errors import PipelineError

LOCK = ".lock"


class Entry(NamedTuple):
    n_bytes: int
    stamp: str  # Changes whenever the file is written.


class Store(Protocol):
    location: str

    def read(self, name: str) -> bytes:
        """Raise FileNotFoundError without the file."""

    def read_into(self, name: str, start: int, buffer: memoryview) -> int:
        """Fill `buffer` from byte `start`, or until the file ends. Return the number of bytes."""

    def write(self, name: str, *pieces: Bytes) -> None:
        """Make the whole file appear at once."""

    def entries(self) -> dict[str, Entry]: ...

    def is_vacant(self) -> bool:
        """Whether the place is new, or holds only what a killed writer can leave."""

    def remove(self, names: Sequence[str]) -> None: ...

    def lock(self) -> AbstractContextManager[None]:
        """Keep other writers out, or raise at once if one is in."""

    def free_bytes(self) -> float: ...


def open_store(location: str | Path) -> Store:
    if "://" not in str(location):
        return Folder(Path(location).expanduser())
    from cache.remote import Bucket

    return Bucket(str(location))


def absolute(location: str) -> str:
    """A location that means the same from any folder."""
    return location if "://" in location else str(Path(location).resolve())


def busy(location: str, cure: str = "Wait for it to finish.") -> PipelineError:
    return PipelineError(f"Another command is writing to {location}. {cure}")


class Folder:
    def __init__(self, path: Path) -> None:
        self.location = str(path)
        self._path = path.absolute()

    def read(self, name: str) -> bytes:
        with self._open(name) as file:
            return file.read()

    def read_into(self, name: str, start: int, buffer: memoryview) -> int:
        with self._open(name) as file:
            file.seek(start)
            n_bytes = 0
            while n_bytes < len(buffer) and (n_read := file.readinto(buffer[n_bytes:])):
                n_bytes += n_read
            return n_bytes

    def write(self, name: str, *pieces: Bytes) -> None:
        write_atomically(self._path / name, *pieces)

    def entries(self) -> dict[str, Entry]:
        found = {}
        for parent, _, names in os.walk(self._path):
            prefix = Path(parent).relative_to(self._path)
            for name in names:
                with suppress(FileNotFoundError):  # A writer has just renamed it.
                    info = Path(parent, name).lstat()
                    stamp = f"{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}"
                    found[(prefix / name).as_posix()] = Entry(info.st_size, stamp)
        return found

    def is_vacant(self) -> bool:
        if not self._path.is_dir():
            return not os.path.lexists(self._path)
        names = (path.name for path in self._path.iterdir())
        return all(name in (LOCK, "lost+found") or is_partial(name) for name in names)

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            (self._path / name).unlink(missing_ok=True)
            with suppress(OSError):  # Not empty.
                for parent in Path(name).parents:
                    (self._path / parent).rmdir()

    @contextmanager
    def lock(self) -> Iterator[None]:
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            held = FileLock(self._path / LOCK, timeout=0).acquire()
        except Timeout:
            raise busy(self.location) from None
        except OSError as error:
            raise PipelineError(
                f"Cannot write to {self.location}: {error.strerror}. Put that right, or give --out "
                "another folder."
            ) from error
        with held:
            yield

    def free_bytes(self) -> float:
        return shutil.disk_usage(self._path).free

    def _open(self, name: str) -> FileIO:
        try:
            return FileIO(f"{self._path}/{name}")
        except (NotADirectoryError, IsADirectoryError) as error:
            raise FileNotFoundError(name) from error
