"""Decode photos on all of the CPU's cores.

Threads spend most of their time queueing for Python's lock, and cannot feed a GPU. Processes can.
"""

import multiprocessing
import threading
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from joblib import cpu_count
from joblib.externals import loky

from cache.errors import PipelineError
from stages.embed.decoders import decode_photo, decode_to_file, give_way
from stages.images.encoding import Encoding
from stages.images.pixels import Packed, Picture

MAX_DECODERS = 16
SHARES_PER_BATCH = 8
IDLE_SECONDS = 20  # After this a process ends, even if its parent was killed.
DECODER_ENV = {"OMP_NUM_THREADS": "1", "PILLOW_BLOCKS_MAX": "4"}  # Pillow then reuses its memory.


class Loader:
    def __init__(self, encoding: Encoding, device: torch.device, in_processes: bool) -> None:
        self._encoding, self._device, self._resources = encoding, device, ExitStack()
        self._scratch: Path | None = None
        n_decoders = min(MAX_DECODERS, cpu_count())
        if in_processes and not multiprocessing.current_process().daemon:  # It may have none.
            self._scratch = Path(self._resources.enter_context(TemporaryDirectory()))
            # Unlike the standard library's, these need no `__main__` guard in the user's script.
            self._pool = loky.ProcessPoolExecutor(
                n_decoders, timeout=IDLE_SECONDS, env=DECODER_ENV, initializer=give_way
            )
        else:
            self._pool = ThreadPoolExecutor(n_decoders)
        self._resources.enter_context(self._pool)

    def load(self, paths: Sequence[Path], keys: Sequence[str]) -> Packed:
        if self._scratch is None:
            return Packed.of(list(self._pool.map(self.load_plainly, paths, keys)), self._device)
        try:
            return self._through_files(self._scratch, paths, keys)
        except (BrokenExecutor, OSError) as error:
            raise PipelineError(
                f"A decoding process failed ({type(error).__name__}). Free some memory, and some "
                f"space in {self._scratch.parent}, then run the same command again."
            ) from error

    def load_plainly(self, path: Path, key: str) -> Picture:
        return Picture.of(decode_photo(path, key, self._encoding))

    def close(self) -> None:
        self._resources.close()

    def _through_files(self, folder: Path, paths: Sequence[Path], keys: Sequence[str]) -> Packed:
        """Each thread reuses its own few files, which therefore stay in memory."""
        step = -(-len(keys) // SHARES_PER_BATCH)
        files = {at: folder / f"{threading.get_ident()}-{at}" for at in range(0, len(keys), step)}
        shares = [
            self._pool.submit(
                decode_to_file, paths[at : at + step], keys[at : at + step], self._encoding, file
            )
            for at, file in files.items()
        ]
        wait(shares)  # Even if one fails, none may still be writing when its file is next used.
        shapes, sizes = zip(*(photo for share in shares for photo in share.result()), strict=True)
        packed = Packed.empty(shapes, sizes, self._device)
        data, edges = packed.data.numpy(), packed.edges
        for at, file in files.items():
            place = data[edges[at] : edges[min(at + step, len(keys))]]
            with file.open("rb") as reader:
                if reader.readinto(place.data) < len(place):
                    raise OSError(f"{file} was cut short")
        return packed
