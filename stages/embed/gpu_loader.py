"""Feed a GPU from processes, since threads would spend their time queueing for Python's lock.

The processes decode photos, or pass JPEGs on as they are to a GPU that has a decoder for them.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, wait
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from jaxtyping import UInt8
from torch import Tensor

from cache.errors import PipelineError
from stages.devices import beside, note_failure, upload
from stages.embed.decoders import Written, write_photos
from stages.embed.loader import Loader
from stages.images.encoding import Encoding
from stages.images.packed import PackedBatch, warm_up
from stages.images.processes import decoding_processes

SHARES_PER_BATCH = 4
WITH_JPEG_HARDWARE = ((8, 0), (9, 0), (10, 0))  # Compute capabilities: A100, H100, B200 and kin.

Bytes = UInt8[Tensor, " byte"]


class GpuLoader(Loader):
    def __init__(self, device: torch.device) -> None:
        warm_up(device)
        super().__init__(device)
        self._scratch = Path(self._resources.enter_context(TemporaryDirectory()))
        self._leaves_jpegs, self._decoding = has_jpeg_hardware(device), threading.Lock()

    def load(self, paths: Sequence[str], keys: Sequence[str], encoding: Encoding) -> PackedBatch:
        try:
            data, photos = self._through_files(paths, keys, encoding)
        except (BrokenExecutor, OSError) as error:
            raise PipelineError(
                f"A decoding process failed ({type(error).__name__}). Free some memory, and some "
                f"space in {self._scratch.parent}, then run the same command again."
            ) from error
        n_bytes, is_jpeg, shapes, sizes = map(np.array, zip(*photos, strict=True))
        starts, areas = n_bytes.cumsum() - n_bytes, shapes.prod(1)
        if is_jpeg.any():
            starts[is_jpeg] = len(data) + 3 * (areas[is_jpeg].cumsum() - areas[is_jpeg])
            pieces = data.split(n_bytes.tolist())
            try:
                data = self._with_decoded(data, [pieces[at] for at in np.flatnonzero(is_jpeg)])
            except (ImportError, OSError, RuntimeError) as error:
                self._leaves_jpegs = False
                note_failure("Decoding on the GPU", error)
                return self.load(paths, keys, encoding)
        steps = np.where(is_jpeg, 1, 3), np.where(is_jpeg, areas, 1)
        places = np.column_stack([starts, *steps])
        return PackedBatch(upload(data, self._device), places, shapes, sizes)

    def _start_workers(self) -> None:
        self._pool = self._resources.enter_context(decoding_processes(self._n_decoders))

    def _with_decoded(self, data: Bytes, jpegs: list[Bytes]) -> Bytes:
        """On the device: `data`, and then each JPEG's planes.

        nvJPEG's hardware need not wait for the kernels that last used its output's memory. So that
        memory comes from a stream of its own, which is idle when each call starts.
        """
        from torchcodec.decoders import decode_jpeg

        def decode() -> Bytes:
            pictures = decode_jpeg(jpegs, device=self._device)
            rest = data.to(self._device, non_blocking=True)
            return torch._utils._flatten_dense_tensors([rest, *pictures])  # One call for them all.

        with self._decoding:
            return beside(self._device, "JPEG", decode, finish=True)

    def _through_files(
        self, paths: Sequence[str], keys: Sequence[str], encoding: Encoding
    ) -> tuple[Bytes, list[Written]]:
        """Each thread reuses its own few files, which therefore stay in memory."""
        step, how = -(-len(keys) // SHARES_PER_BATCH), (encoding, self._leaves_jpegs)
        files = {
            at: f"{self._scratch}/{threading.get_ident()}-{at}" for at in range(0, len(keys), step)
        }
        shares = [
            self._pool.submit(write_photos, paths[at : at + step], keys[at : at + step], *how, file)
            for at, file in files.items()
        ]
        wait(shares)  # Even if one fails, none may still be writing when its file is next used.
        lengths = [sum(photo[0] for photo in share.result()) for share in shares]
        data = torch.empty(sum(lengths), dtype=torch.uint8, pin_memory=self._device.type == "cuda")
        places = np.split(data.numpy(), np.cumsum(lengths[:-1], dtype=int))
        for file, place in zip(files.values(), places, strict=True):
            with Path(file).open("rb") as reader:
                if reader.readinto(place.data) < len(place):
                    raise OSError(f"{file} was cut short")
        return data, [photo for share in shares for photo in share.result()]


def has_jpeg_hardware(device: torch.device) -> bool:
    """Without it, nvJPEG does much of its work on a single core of the CPU."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) in WITH_JPEG_HARDWARE
