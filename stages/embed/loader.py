"""Decode photos in threads, and leave them on the CPU."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import repeat

import torch
from joblib import cpu_count

from stages.devices import single_core_threads
from stages.embed.decoders import decode_photo
from stages.images.encoding import Encoding
from stages.images.pixels import CpuBatch, PhotoBatch, Picture

MAX_DECODERS = 16


class Loader:
    def __init__(self, device: torch.device) -> None:
        self._device, self._resources = device, ExitStack()
        self._n_decoders = min(MAX_DECODERS, cpu_count())
        self._start_workers()

    def load(self, paths: Sequence[str], keys: Sequence[str], encoding: Encoding) -> PhotoBatch:
        decoded = self._threads.map(decode_photo, paths, keys, repeat(encoding))
        return CpuBatch(list(map(Picture.of, decoded)), self._device, self._croppers)

    def load_plainly(self, path: str, key: str, encoding: Encoding) -> PhotoBatch:
        return CpuBatch([Picture.of(decode_photo(path, key, encoding))], self._device)

    def close(self) -> None:
        self._resources.close()

    def _start_workers(self) -> None:
        self._threads = self._resources.enter_context(ThreadPoolExecutor(self._n_decoders))
        # A CPU has a thread on each core already, and a GPU has only the one.
        self._croppers = None
        if self._device.type != "cpu":
            self._croppers = self._resources.enter_context(single_core_threads(self._n_decoders))
