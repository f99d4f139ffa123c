"""Turn one job's photos into its chunks. Local runs and dask workers both run this."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cache.chunks import write_chunk
from cache.errors import PipelineError
from cache.format import Header
from cache.plan import Job
from cache.quantisers import QUANTISERS, Arrays
from cache.store import open_store
from stages.backbones.backbone import Backbone, Pixels
from stages.backbones.weights import load_weights, stored_weights
from stages.devices import can_compile, current, note_failure, single_core_threads
from stages.embed import check
from stages.embed.loader import Loader
from stages.embed.probes import N_REGIONS, PASSES, probe
from stages.images.encoding import Encoding
from stages.images.pixels import PhotoBatch
from stages.images.views import EVAL, REGIONS, plan_view

VIEWS_TO_REPAY_PROCESSES = 8_000

Advance = Callable[[int], object]
ByView = dict[str, Arrays]


@dataclass(frozen=True)
class Work:
    job: Job
    paths: list[str]  # For the job's keys that are not empty. `Path` is slow to make and to send.
    encoding: Encoding  # Unlike the setup's, it knows how the photos are to be decoded.

    @property
    def n_views(self) -> int:
        return len(self.paths) * sum(map(_passes, self.job.views))


@dataclass(frozen=True)
class Setup:
    """All that a process needs to build an `Embedder`."""

    location: str
    header: Header
    n_views: int  # How many it can expect to embed.
    device: str | None  # As the user named it.


class Embedder:
    """Several threads may call `run`: while one has the device, the others decode or write."""

    def __init__(self, setup: Setup, device: torch.device) -> None:
        self._store, self._header, self.device = open_store(setup.location), setup.header, device
        self._encoding = Encoding.from_json(setup.header.identity)
        self._quantiser = QUANTISERS[setup.header.storage]
        weights = load_weights(self._encoding, stored_weights(self._store, self._encoding))
        self._backbone = Backbone(self._encoding, weights, device)
        self.grid = self._backbone.grid
        cls, patches = self._backbone.blank_tokens()
        blank = self._arrays(cls, patches, torch.zeros(1, 2, 3))
        self.view_bytes = sum(array.nbytes for array in blank.values())
        self.probe_bytes = N_REGIONS * cls.half().nbytes + patches.shape[1]
        if device.type == "cuda":
            self._backbone.speed_up(setup.n_views)
        self._loader = _loader(device, setup.n_views)
        # On a CPU, a core to each batch is faster than all cores on each operation.
        n_threads = torch.get_num_threads() if device.type == "cpu" else 1
        self._device_threads, self._n_ahead = single_core_threads(n_threads), max(2, n_threads)

    def run(self, work: Work, advance: Advance = lambda n_views: None) -> None:
        views, keys = work.job.views, [key for key in work.job.keys if key]
        step, queued = self._backbone.batch_size, list[Callable[[], ByView]]()
        for rows in (slice(start, start + step) for start in range(0, len(keys), step)):
            if len(queued) > self._n_ahead:  # Or all of a job's photos would wait in memory.
                queued[-1 - self._n_ahead]()
            photos = self._loader.load(work.paths[rows], keys[rows], work.encoding)
            queued.append(self._queue(self._embed, views, keys[rows], photos, advance))
        batches = [wait() for wait in queued]
        found = {view: _joined([batch[view] for batch in batches]) for view in views}
        for arrays in found.values():
            if not all(a.isfinite().all() for a in arrays.values() if a.is_floating_point()):
                raise PipelineError(
                    f"{self._encoding.backbone} gave values that are not finite, or too large to "
                    "store. Check --weights, or choose another --backbone."
                )
        if self.device.type in check.CHECKED_DEVICES:
            self._check(work, keys, found)
        for chunk in work.job.chunks:
            stored = {name: array.numpy() for name, array in found[chunk.view].items()}
            write_chunk(self._store, self._header, chunk, work.job.keys, stored)

    def close(self) -> None:
        self._device_threads.shutdown(cancel_futures=True)
        self._loader.close()
        self._backbone.close()

    def _queue(self, compute: Callable[..., ByView], *arguments: object) -> Callable[[], ByView]:
        """Give the device some work. Return a function that waits for its arrays on the host."""
        on_cuda = self.device.type == "cuda"

        def launch() -> tuple[ByView, torch.cuda.Event | None]:
            with current(self.device), torch.no_grad():
                on_host = {
                    view: {name: a.to("cpu", non_blocking=on_cuda) for name, a in arrays.items()}
                    for view, arrays in compute(*arguments).items()
                }
                copied = torch.cuda.Event(blocking=True) if on_cuda else None
                if copied:
                    copied.record()
                return on_host, copied

        launched = self._device_threads.submit(launch)

        def wait() -> ByView:
            on_host, copied = launched.result()
            if copied:
                copied.synchronize()
            return on_host

        return wait

    def _embed(
        self, views: Sequence[str], keys: Sequence[str], photos: PhotoBatch, advance: Advance
    ) -> ByView:
        results = {}
        for view in views:
            pixels, affine = self._render(view, keys, photos)
            if view == REGIONS:
                results[view] = probe(self._backbone, pixels)
            else:
                results[view] = self._arrays(*self._backbone.embed(pixels), affine)
            advance(len(keys) * _passes(view))
        return results

    def _render(self, view: str, keys: Sequence[str], photos: PhotoBatch) -> tuple[Pixels, Tensor]:
        plan = plan_view(EVAL if view == REGIONS else view, keys, photos.sizes, self._encoding)
        pixels = photos.render(plan, self._encoding.size, self._backbone.mean)
        return pixels, torch.from_numpy(plan.affine)

    def _arrays(self, cls: Tensor, patches: Tensor, affine: Tensor) -> Arrays:
        return {**self._quantiser.encode(patches), "cls": cls.half(), "affine": affine.float()}

    def _check(self, work: Work, keys: Sequence[str], found: ByView) -> None:
        """Check one photo of the job in each of its views, and so a row of each of its chunks."""
        row = random.Random(keys[0]).randrange(len(keys))
        stored = {
            view: {name: array[row : row + 1] for name, array in arrays.items()}
            for view, arrays in found.items()
        }
        photo = self._loader.load_plainly(work.paths[row], keys[row], work.encoding)

        def embed_plainly() -> ByView:
            pixels = {view: self._render(view, [keys[row]], photo)[0] for view in stored}
            return check.embed_plainly(self._backbone, pixels, stored)

        for view, true in self._queue(embed_plainly)().items():
            if (gap := check.disagreement(stored[view], true, self._quantiser)) > check.TOLERANCE:
                raise PipelineError(
                    f"{self.device} gave two answers for the {view} view of {work.paths[row]}, "
                    f"{gap:.2f} apart in cosine, so that chunk was not stored. Run the same "
                    "command again. If it recurs, update PyTorch and the driver, or choose "
                    "another --device."
                )


def _loader(device: torch.device, n_views: int) -> Loader:
    if can_compile(device) and n_views >= VIEWS_TO_REPAY_PROCESSES:
        try:
            from stages.embed.gpu_loader import GpuLoader

            return GpuLoader(device)
        except Exception as error:  # Triton raises many kinds, as when there is no C compiler.
            note_failure("Compiling", error)
    return Loader(device)


def _joined(batches: Sequence[Arrays]) -> Arrays:
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def _passes(view: str) -> int:
    return PASSES if view == REGIONS else 1
