"""Decode photos on all of the CPU's cores.

Threads spend most of their time queueing for Python's lock, and cannot feed a GPU. Processes can.
"""

import multiprocessing
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from joblib import cpu_count
from joblib.externals import loky

from cache.errors import PipelineError
from stages.embed.decoders import Sizes, decode_photo, decode_to_file
from stages.images.encoding import Encoding
from stages.images.pixels import Picture

MAX_DECODERS = 16
SHARES_PER_BATCH = 8
IDLE_SECONDS = 20  # After this a process ends, even if its parent was killed.


class Loader:
    def __init__(self, encoding: Encoding, in_processes: bool) -> None:
        self._encoding, self._resources = encoding, ExitStack()
        self._scratch: Path | None = None
        n_decoders = min(MAX_DECODERS, cpu_count())
        if in_processes and not multiprocessing.current_process().daemon:  # It may have none.
            self._scratch = Path(self._resources.enter_context(TemporaryDirectory()))
            # Unlike the standard library's, these need no `__main__` guard in the user's script.
            self._pool = loky.ProcessPoolExecutor(
                n_decoders, timeout=IDLE_SECONDS, env={"OMP_NUM_THREADS": "1"}
            )
        else:
            self._pool = ThreadPoolExecutor(n_decoders)
        self._resources.enter_context(self._pool)

    def load(self, paths: Sequence[Path], keys: Sequence[str]) -> list[Picture]:
        if self._scratch is None:
            return list(self._pool.map(self.load_plainly, paths, keys))
        step = -(-len(keys) // SHARES_PER_BATCH)
        try:
            shares = {}
            for rows in (slice(start, start + step) for start in range(0, len(keys), step)):
                file = self._scratch / uuid.uuid4().hex
                arguments = paths[rows], keys[rows], self._encoding, file
                shares[file] = self._pool.submit(decode_to_file, *arguments)
            return [p for file, share in shares.items() for p in _collect(file, share.result())]
        except (BrokenExecutor, OSError) as error:
            raise PipelineError(
                f"A decoding process failed ({type(error).__name__}). Free some memory, and some "
                f"space in {self._scratch.parent}, then run the same command again."
            ) from error

    def load_plainly(self, path: Path, key: str) -> Picture:
        return Picture.of(decode_photo(path, key, self._encoding))

    def close(self) -> None:
        self._resources.close()


def _collect(file: Path, sizes: Sequence[Sizes]) -> Iterator[Picture]:
    data, start = np.fromfile(file, np.uint8), 0
    file.unlink()
    for (width, height), size in sizes:
        stop = start + 3 * width * height
        pixels = data[start:stop].reshape(height, width, 3).transpose(2, 0, 1)
        yield Picture(torch.from_numpy(pixels), size)
        start = stop
