"""Write the chunks that a plan lacks, on whatever hardware there is."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
from tqdm import tqdm

from cache.errors import PipelineError
from cache.plan import Plan
from cache.store import absolute
from cache.writer import Writer
from stages.console import note, progress
from stages.devices import choose_device
from stages.embed import local_gpus, schedulers
from stages.embed.embedder import Embedder, Setup, Work
from stages.images.encoding import Encoding
from stages.images.geometry import Grid
from stages.images.views import PROBES

SPACE_MARGIN = 1.01  # For receipts, indexes and tables.


class Executor:
    def __init__(self, writer: Writer, scheduler: str | None, device: str | None) -> None:
        self._writer, self._scheduler, self._device = writer, scheduler, device
        self._embedder: Future[Embedder] | None = None

    def start(self, n_views: int) -> None:
        """Get ready for about this many views, in the background. Only the first call counts."""
        if self._embedder:
            return
        self._gpus = [] if self._scheduler else local_gpus.to_share_among(self._device, n_views)
        location, header = absolute(self._writer.store.location), self._writer.header
        self._setup = Setup(location, header, n_views // max(1, len(self._gpus)), self._device)
        elsewhere = self._scheduler or self._gpus  # Then it only gives the tokens' shapes.
        device, background = (
            choose_device("cpu" if elsewhere else self._device),
            ThreadPoolExecutor(1),
        )
        self._embedder = background.submit(Embedder, self._setup, device)
        background.shutdown(wait=False)

    def execute(self, plan: Plan, images: pa.Table, root: Path) -> Grid:
        """Return the grid of the tokens."""
        for findings in self._writer.inventory.damaged.values():
            note(f"Repairing: {'; '.join(findings)}.")
        paths = dict(zip(images["hash"].to_pylist(), images["path"].to_pylist(), strict=True))
        encoding = Encoding.from_json(self._writer.header.identity)
        works = [
            Work(job, [f"{root}/{paths[key]}" for key in job.keys if key], encoding)
            for job in plan.jobs
        ]
        self.start(n_views := sum(work.n_views for work in works))
        assert self._embedder
        _check_space(plan, self._writer, embedder := self._embedder.result(), n_views)
        with progress("Embedding", n_views, "views") as advance:
            if self._scheduler:
                schedulers.run_on_cluster(self._scheduler, self._setup, works, advance)
            elif self._gpus:
                local_gpus.run(self._setup, self._gpus, works, advance)
            else:
                schedulers.run_in_threads(embedder, works, advance)
        return embedder.grid

    def close(self) -> None:
        if self._embedder and not self._embedder.exception():
            self._embedder.result().close()


def _check_space(plan: Plan, writer: Writer, embedder: Embedder, n_views: int) -> None:
    store, per_block = writer.store, writer.header.rows_per_block
    n_bytes = sum(
        math.ceil(len(job.keys) / per_block)
        * per_block
        * len(job.views)
        * (embedder.probe_bytes if job.section == PROBES else embedder.view_bytes)
        for job in plan.jobs
    )
    needed, free = (tqdm.format_sizeof(n, "B") for n in (n_bytes, store.free_bytes()))
    if n_bytes * SPACE_MARGIN > store.free_bytes():
        raise PipelineError(
            f"{store.location} needs {needed} more, and its disk has {free} free. Free some "
            "space, give --out another disk, or lower --views, --size or --storage."
        )
    if n_views:
        note(f"Embedding {n_views:,} views, which will write {needed} to {store.location}.")
