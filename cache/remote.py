"""A cache in an object store, through Zarr's fsspec store."""

import math
import threading
import time
import warnings
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from fsspec.asyn import get_loop, sync
from zarr.abc.store import RangeByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.errors import ZarrUserWarning
from zarr.storage import FsspecStore

from cache.atomic import Bytes
from cache.errors import PipelineError
from cache.store import LOCK, Entry, busy

LEASE_SECONDS = 60
SETTLE_SECONDS = 3  # Longer than a rival takes from reading a lapsed lease to replacing it.


class Bucket:
    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
        # Calls run on fsspec's loop, not Zarr's. Told so, fsspec closes its connections itself.
        options = {"asynchronous": False, "use_listings_cache": False, "skip_instance_cache": True}
        try:
            with warnings.catch_warnings(action="ignore", category=ZarrUserWarning):
                self._store = FsspecStore.from_url(self.location, storage_options=options)
        except (ImportError, ValueError) as error:
            raise PipelineError(
                f"Cannot open {url}: {error}. For s3://, install the s3 extra."
            ) from error

    def read(self, name: str) -> bytes:
        return self._get(name)

    def read_into(self, name: str, start: int, buffer: memoryview) -> int:
        data = self._get(name, RangeByteRequest(start, start + len(buffer)))
        buffer[: len(data)] = data
        return len(data)

    def write(self, name: str, *pieces: Bytes) -> None:
        data = b"".join(piece if isinstance(piece, bytes) else piece.data for piece in pieces)
        self._call(self._store.set, name, default_buffer_prototype().buffer.from_bytes(data))

    def entries(self) -> dict[str, Entry]:
        found = self._call(self._store.fs._find, self._store.path, detail=True)
        return {
            path.removeprefix(f"{self._store.path}/"): Entry(
                info["size"], f"{info['size']}:{info.get('ETag') or info.get('mtime')}"
            )
            for path, info in found.items()
            if not path.endswith("/")  # A console's "create folder" makes such an object.
        }

    def is_vacant(self) -> bool:
        return self.entries().keys() <= {LOCK}

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            self._call(self._store.delete, name)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold a lease, renewed in the background, which lapses if this process is killed."""
        try:
            path = f"{self._store.path}/{LOCK}"
            self._call(self._store.fs._pipe_file, path, _expiry(), mode="create")
        except FileExistsError:
            if not self._take_over():
                cure = f"Wait for it to finish or, if it was killed, for {LEASE_SECONDS} seconds."
                raise busy(self.location, cure) from None
        done = threading.Event()

        def renew() -> None:
            while not done.wait(LEASE_SECONDS / 4):
                with suppress(PipelineError):  # The lease outlasts a few failures.
                    self.write(LOCK, _expiry())

        renewer = threading.Thread(target=renew, daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            self.remove([LOCK])

    def free_bytes(self) -> float:
        return math.inf

    def _take_over(self) -> bool:
        """Replace a lease that has lapsed. Of commands that do so together, the last has it."""
        with suppress(FileNotFoundError):
            # A cache that was copied from a folder brings that folder's lock, which is empty.
            if float(self.read(LOCK) or 0) < time.time():
                self.write(LOCK, ours := _expiry())
                time.sleep(SETTLE_SECONDS)
                return self.read(LOCK) == ours
        return False

    def _get(self, name: str, span: RangeByteRequest | None = None) -> bytes:
        found = self._call(self._store.get, name, default_buffer_prototype(), span)
        if found is None:
            raise FileNotFoundError(name)
        return found.to_bytes()

    def _call(self, method: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> Any:
        try:
            return sync(get_loop(), method, *args, **kwargs)
        except FileExistsError:
            raise
        except Exception as error:  # Each store's client has exception types of its own.
            raise PipelineError(
                f"Cannot use {self.location}: {error}. Check the bucket, endpoint and credentials."
            ) from error


def _expiry() -> bytes:
    return str(time.time() + LEASE_SECONDS).encode()
