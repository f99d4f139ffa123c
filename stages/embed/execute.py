"""Write the chunks that a plan lacks, on whatever hardware there is."""

import math
import sys
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import torch
from tqdm import tqdm

from cache.errors import PipelineError
from cache.plan import Plan
from cache.store import absolute
from cache.writer import Writer
from stages.console import note, progress
from stages.devices import choose_device
from stages.embed import schedulers
from stages.embed.embedder import Embedder, Setup, Work
from stages.images.geometry import Grid
from stages.images.views import PROBES

SPACE_MARGIN = 1.01  # For receipts, indexes and tables.
VIEWS_TO_REPAY_WORKERS = 100_000


def execute(
    plan: Plan,
    writer: Writer,
    images: pa.Table,
    root: Path,
    scheduler: str | None,
    device: str | None,
) -> Grid:
    """Return the grid of the tokens."""
    store = writer.store
    for findings in writer.inventory.damaged.values():
        note(f"Repairing: {'; '.join(findings)}.")
    paths = dict(zip(images["hash"].to_pylist(), images["path"].to_pylist(), strict=True))
    works = [Work(job, [root / paths[key] for key in job.keys if key]) for job in plan.jobs]
    n_views = sum(work.n_views for work in works)
    n_gpus = 1 if scheduler else _n_local_gpus(device, n_views)
    setup = Setup(absolute(store.location), writer.header, n_views // n_gpus, device)
    elsewhere = scheduler or n_gpus > 1  # Then this process only needs the tokens' shapes.
    with closing(Embedder(setup, choose_device("cpu" if elsewhere else device))) as embedder:
        _check_space(plan, writer, embedder, n_views)
        with progress("Embedding", n_views, "views") as advance:
            if scheduler:
                schedulers.run_on_cluster(scheduler, setup, works, advance)
            elif n_gpus > 1:
                schedulers.run_on_local_gpus(setup, works, advance)
            else:
                schedulers.run_in_threads(embedder, works, advance)
    return embedder.grid


def _n_local_gpus(device: str | None, n_views: int) -> int:
    """How many GPUs to share the work among. Naming a device, even as `cuda`, means one."""
    n_gpus = torch.cuda.device_count()
    if device or n_gpus < 2 or n_views < VIEWS_TO_REPAY_WORKERS:
        return 1
    if sys.platform == "win32":  # Dask cannot start workers as subprocesses there.
        note("Using one GPU. For all of them on Windows, start dask workers and pass --scheduler.")
        return 1
    return n_gpus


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
