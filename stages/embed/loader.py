"""Decode photos in threads, and leave them with Pillow."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import torch
from joblib import cpu_count

from stages.embed.decoders import decode_photo
from stages.images.encoding import Encoding
from stages.images.pixels import PhotoBatch, Picture, PillowBatch

MAX_DECODERS = 16


class Loader:
    def __init__(self, encoding: Encoding, device: torch.device) -> None:
        self._encoding, self._device, self._resources = encoding, device, ExitStack()
        self._n_decoders = min(MAX_DECODERS, cpu_count())
        self._threads = self._resources.enter_context(ThreadPoolExecutor(self._n_decoders))
        # A CPU has a thread on each core already, and a GPU has only the one.
        self._croppers = None
        if device.type != "cpu":
            self._croppers = self._resources.enter_context(ThreadPoolExecutor(self._n_decoders))

    def load(self, paths: Sequence[Path], keys: Sequence[str]) -> PhotoBatch:
        pictures = list(self._threads.map(self._picture, paths, keys))
        return PillowBatch(pictures, self._device, self._croppers)

    def load_plainly(self, path: Path, key: str) -> PhotoBatch:
        return PillowBatch([self._picture(path, key)], self._device)

    def close(self) -> None:
        self._resources.close()

    def _picture(self, path: Path, key: str) -> Picture:
        return Picture.of(decode_photo(path, key, self._encoding))
