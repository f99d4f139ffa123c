"""Turn one job's photos into its chunks. Local runs and dask workers both run this."""

import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cache.chunks import write_chunk
from cache.errors import PipelineError
from cache.format import Header
from cache.plan import Job
from cache.quantisers import QUANTISERS, Arrays
from cache.store import open_store
from stages.backbones.backbone import Backbone
from stages.backbones.weights import load_weights, stored_weights
from stages.devices import can_compile, device_threads
from stages.embed.probes import N_REGIONS, probe
from stages.images.decode import Unreadable, is_plain_jpeg
from stages.images.encoding import Encoding
from stages.images.keys import is_key_of
from stages.images.pixels import PhotoBatch, Picture, working_size
from stages.images.views import EVAL, REGIONS, plan_view

VIEWS_TO_REPAY_COMPILING = 1_000_000  # Of ViT-S at 224 px; it saves a fifth of their time.

# Each view's arrays on the host. From CUDA, they are filled once the event has passed.
Embedded = tuple[dict[str, Arrays], torch.Event | None]


@dataclass(frozen=True)
class Work:
    job: Job
    paths: list[Path]  # For the job's keys that are not empty.

    @property
    def n_views(self) -> int:
        return len(self.paths) * sum(map(_passes, self.job.views))


@dataclass(frozen=True)
class Setup:
    """All that a process needs to build an `Embedder`."""

    location: str
    header: Header
    n_views: int  # How many it can expect to embed.


class Embedder:
    """Several threads may call `run`: while one has the device, the others decode or write."""

    def __init__(self, setup: Setup, device: torch.device) -> None:
        self._store, self._header = open_store(setup.location), setup.header
        self._encoding = Encoding.from_json(setup.header.identity)
        self._quantiser = QUANTISERS[setup.header.storage]
        weights = load_weights(self._encoding, stored_weights(self._store, self._encoding))
        self._backbone = Backbone(self._encoding, weights, device)
        self.grid = self._backbone.grid
        cls, patches = self._backbone.blank_tokens()
        blank = self._arrays(cls, patches, torch.zeros(1, 2, 3))
        self.view_bytes = sum(array.nbytes for array in blank.values())
        self.probe_bytes = N_REGIONS * cls.half().nbytes + patches.shape[1]
        cost = patches.shape[1] * patches.shape[2] ** 2 / (256 * 384**2)
        if can_compile(device) and setup.n_views * cost >= VIEWS_TO_REPAY_COMPILING:
            self._backbone.compile(dynamic=False)
        self._decoders = ThreadPoolExecutor(min(32, os.cpu_count() or 1))
        self._device_threads = device_threads(device)

    def run(self, work: Work, advance: Callable[[int], object] = lambda n_views: None) -> None:
        keys = [key for key in work.job.keys if key]
        pictures = self._decode(work.paths, keys)
        step = self._backbone.batch_size

        def embed(start: int) -> Embedded:
            rows = slice(start, start + step)
            return self._embed(work.job.views, keys[rows], pictures[rows], advance)

        batches, events = zip(
            *self._device_threads.map(embed, range(0, len(keys), step)), strict=True
        )
        for event in filter(None, events):
            event.synchronize()
        for chunk in work.job.chunks:
            pieces = [batch[chunk.view] for batch in batches]
            arrays = {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
            if not all(a.isfinite().all() for a in arrays.values() if a.is_floating_point()):
                raise PipelineError(
                    f"{self._encoding.backbone} gave values that are not finite, or too large to "
                    "store. Check --weights, or choose another --backbone."
                )
            stored = {name: array.numpy() for name, array in arrays.items()}
            write_chunk(self._store, self._header, chunk, work.job.keys, stored)

    def _decode(self, paths: Sequence[Path], keys: Sequence[str]) -> list[Picture]:
        device, side = self._backbone.device, min(working_size(self._encoding))

        def load(path: Path, key: str) -> Picture | Tensor:
            data = _read_unchanged(path, key)
            if device.type == "cuda" and is_plain_jpeg(data, side):
                return torch.frombuffer(bytearray(data), dtype=torch.uint8)
            try:
                return Picture.load(data, self._encoding)
            except Unreadable as error:
                raise PipelineError(f"{path} cannot be read: {error}. Remove it.") from error

        loaded = list(self._decoders.map(load, paths, keys))
        jpegs = iter(decode_jpegs([item for item in loaded if isinstance(item, Tensor)], device))
        return [next(jpegs) if isinstance(item, Tensor) else item for item in loaded]

    def _embed(
        self,
        views: Sequence[str],
        keys: Sequence[str],
        pictures: Sequence[Picture],
        advance: Callable[[int], object],
    ) -> Embedded:
        device, results = self._backbone.device, {}
        on_cuda = device.type == "cuda"
        with torch.cuda.device(device if on_cuda else -1):
            photos = PhotoBatch(pictures, device)
            for view in views:
                arrays = self._embed_view(view, keys, photos)
                results[view] = {n: a.to("cpu", non_blocking=on_cuda) for n, a in arrays.items()}
                advance(len(keys) * _passes(view))
            return results, torch.cuda.current_stream().record_event() if on_cuda else None

    def _embed_view(self, view: str, keys: Sequence[str], photos: PhotoBatch) -> Arrays:
        plan = plan_view(EVAL if view == REGIONS else view, keys, photos.sizes, self._encoding)
        pixels = photos.render(plan, self._encoding.size, self._backbone.mean)
        if view == REGIONS:
            return probe(self._backbone, pixels)
        return self._arrays(*self._backbone.embed(pixels), torch.from_numpy(plan.affine))

    def _arrays(self, cls: Tensor, patches: Tensor, affine: Tensor) -> Arrays:
        return {**self._quantiser.encode(patches), "cls": cls.half(), "affine": affine.float()}


def decode_jpegs(files: list[Tensor], device: torch.device) -> list[Picture]:
    """Decode plain JPEGs as one batch: by nvJPEG on CUDA."""
    if not files:
        return []
    from torchvision.io import ImageReadMode, decode_jpeg

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        decoded = decode_jpeg(files, ImageReadMode.RGB, device)
    return [Picture(pixels, (pixels.shape[2], pixels.shape[1])) for pixels in decoded]


def _passes(view: str) -> int:
    return 1 + N_REGIONS if view == REGIONS else 1


def _read_unchanged(path: Path, key: str) -> bytes:
    with suppress(OSError):
        data = path.read_bytes()
        if is_key_of(key, data):
            return data
    raise PipelineError(
        f"{path} changed or went missing during the run. Run the same command again; a cluster's "
        "workers must see the photos at this path."
    )
