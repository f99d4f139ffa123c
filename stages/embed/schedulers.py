"""Run embedding tasks in this process's threads, or on a dask cluster."""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING

import torch

from cache.errors import PipelineError
from stages.console import note
from stages.devices import choose_device, single_core_threads
from stages.embed.embedder import Advance, Embedder, Setup, Work

if TYPE_CHECKING:
    from distributed import Client

# Enough that some task is always on the device, while the others decode, check and write.
TASKS_IN_FLIGHT = {"cpu": 3, "mps": 3, "cuda": 8}
CONNECT_SECONDS = 15


def run_in_threads(embedder: Embedder, works: Sequence[Work], advance: Advance) -> None:
    stopped = threading.Event()

    def advance_or_stop(n_views: int) -> None:
        if stopped.is_set():
            raise CancelledError
        advance(n_views)

    with single_core_threads(TASKS_IN_FLIGHT[embedder.device.type]) as pool:
        try:
            list(pool.map(lambda work: embedder.run(work, advance_or_stop), works))
        finally:
            stopped.set()


def run_on_cluster(address: str, setup: Setup, works: Sequence[Work], advance: Advance) -> None:
    from distributed import Client

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:  # TypeError: tls:// and no certificate.
        raise PipelineError(
            f"Cannot reach a dask scheduler at {address} ({error}). Start one with "
            "`dask scheduler`, and pass the address that it prints."
        ) from error
    with client:
        if not client.nthreads():
            note(f"Waiting for workers. Start them with `dask worker {address}`.")
        _run(client, setup, works, advance)


def _run(client: "Client", setup: Setup, works: Sequence[Work], advance: Advance) -> None:
    """Dask reruns a lost worker's tasks, which is safe: files appear whole or not at all."""
    from distributed import KilledWorker, as_completed

    try:
        futures = [client.submit(_Call(setup, work), pure=False) for work in works]
        for future in as_completed(futures, loop=client.loop):
            advance(future.result())
    except KilledWorker as error:
        raise PipelineError(
            "One chunk has killed several workers, which usually means too little memory. "
            "Give them more, then run the same command again."
        ) from error
    except CancelledError as error:
        raise PipelineError(
            "The dask scheduler has gone. Finished work is kept: start it again, then run the "
            "same command."
        ) from error


class _Call:
    """A task in a form that dask sends as it is, without searching it for other tasks."""

    building = threading.Lock()
    embedders: dict[str, Embedder] = {}  # noqa: RUF012 (one for each worker process)

    def __init__(self, setup: Setup, work: Work) -> None:
        self.setup, self.work = setup, work

    def __call__(self) -> int:
        with self.building:
            if (key := repr(self.setup)) not in self.embedders:
                self.embedders.clear()
                self.embedders[key] = Embedder(self.setup, worker_device(self.setup.device))
            embedder = self.embedders[key]
        embedder.run(self.work)
        return self.work.n_views


def worker_device(name: str | None) -> torch.device:
    """Workers that see several GPUs take one each, by the number that ends their name."""
    from distributed import get_worker

    number = str(get_worker().name).rpartition("-")[2]
    if name in (None, "cuda") and torch.cuda.device_count() > 1 and number.isdigit():
        return torch.device("cuda", int(number) % torch.cuda.device_count())
    return choose_device(name)
