"""Read and decode photos on the CPU's cores.

nvJPEG is not used. Its pixels need not be Pillow's, which `predict` sees, and torchvision lets it
write to memory that queued kernels have yet to read (pytorch/vision pull request 9606).
"""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import torch
from joblib import cpu_count
from torchvision.io import ImageReadMode, decode_jpeg

from cache.errors import PipelineError
from stages.images.decode import Unreadable, is_plain_jpeg
from stages.images.encoding import Encoding
from stages.images.keys import is_key_of
from stages.images.pixels import Picture, kept_size, working_size

MAX_THREADS = 16


class Loader:
    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self._short_side = encoding, min(working_size(encoding))
        self._n_threads = min(MAX_THREADS, cpu_count())
        self._pool = ThreadPoolExecutor(self._n_threads)
        warnings.filterwarnings("ignore", ".*image decoding and encoding", DeprecationWarning)

    def load(self, paths: Sequence[Path], keys: Sequence[str]) -> list[Picture]:
        step = -(-len(keys) // self._n_threads)

        def share(start: int) -> list[Picture]:
            rows = slice(start, start + step)
            return list(map(self._load_quickly, paths[rows], keys[rows]))

        shares = self._pool.map(share, range(0, len(keys), step))
        return [picture for pictures in shares for picture in pictures]

    def load_plainly(self, path: Path, key: str) -> Picture:
        return self._decode(path, _read_unchanged(path, key))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _load_quickly(self, path: Path, key: str) -> Picture:
        """torchvision gives Pillow's pixels, and holds Python's lock for less of the time."""
        data = _read_unchanged(path, key)
        if is_plain_jpeg(data, self._short_side):
            with suppress(RuntimeError):  # Pillow forgives more, or else gives the reason.
                file = torch.frombuffer(bytearray(data), dtype=torch.uint8)
                pixels = decode_jpeg(file, ImageReadMode.RGB)
                size = pixels.shape[2], pixels.shape[1]
                if kept_size(size, self._encoding) == size:
                    return Picture(pixels, size)
        return self._decode(path, data)

    def _decode(self, path: Path, data: bytes) -> Picture:
        try:
            return Picture.load(data, self._encoding)
        except Unreadable as error:
            raise PipelineError(f"{path} cannot be read: {error}. Remove it.") from error


def _read_unchanged(path: Path, key: str) -> bytes:
    with suppress(OSError):
        data = path.read_bytes()
        if is_key_of(key, data):
            return data
    raise PipelineError(
        f"{path} changed or went missing during the run. Run the same command again; a cluster's "
        "workers must see the photos at this path."
    )
