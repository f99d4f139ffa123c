"""Run embedding tasks in this process's threads, or on a dask cluster."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

import torch

from cache.errors import PipelineError
from stages.devices import best_device
from stages.embed.embedder import Embedder, Setup, Task

TASKS_IN_FLIGHT = 3  # One decoding, one on the device, one writing.
CONNECT_SECONDS = 15

Advance = Callable[[int], object]


def run_in_threads(embedder: Embedder, tasks: Sequence[Task], advance: Advance) -> None:
    stopped = threading.Event()

    def advance_or_stop(n_views: int) -> None:
        if stopped.is_set():
            raise CancelledError
        advance(n_views)

    with ThreadPoolExecutor(TASKS_IN_FLIGHT) as pool:
        try:
            list(pool.map(lambda task: embedder.run(task, advance_or_stop), tasks))
        finally:
            stopped.set()


def run_on_local_gpus(setup: Setup, tasks: Sequence[Task], advance: Advance) -> None:
    """Start a worker for each GPU. Subprocesses, unlike spawned ones, need no `__main__` guard."""
    from distributed.deploy.subprocess import SubprocessCluster

    with SubprocessCluster(
        host="127.0.0.1",
        n_workers=torch.cuda.device_count() or 1,
        threads_per_worker=TASKS_IN_FLIGHT,
        dashboard_address=None,
        worker_kwargs={"memory_limit": 0},
    ) as cluster:
        run_on_cluster(cluster.scheduler_address, setup, tasks, advance)


def run_on_cluster(address: str, setup: Setup, tasks: Sequence[Task], advance: Advance) -> None:
    """Dask reruns a lost worker's tasks, which is safe: files appear whole or not at all."""
    from distributed import Client, KilledWorker, as_completed

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PipelineError(
            f"Cannot reach a dask scheduler at {address}. Start one with `dask scheduler`, and "
            "pass the address that it prints."
        ) from error
    with client:
        futures = [client.submit(_Call(setup, task), pure=False) for task in tasks]
        try:
            for future in as_completed(futures, loop=client.loop):
                advance(future.result())
        except KilledWorker as error:
            raise PipelineError(
                "One chunk has killed several workers, which usually means too little memory. "
                "Give them more, then run the same command again."
            ) from error


class _Call:
    """A task in a form that dask sends as it is, without searching it for other tasks."""

    building = threading.Lock()
    embedders: dict[str, Embedder] = {}  # noqa: RUF012 (one for each worker process)

    def __init__(self, setup: Setup, task: Task) -> None:
        self.setup, self.task = setup, task

    def __call__(self) -> int:
        with self.building:
            if (key := repr(self.setup)) not in self.embedders:
                self.embedders.clear()
                self.embedders[key] = Embedder(self.setup, _worker_device())
            embedder = self.embedders[key]
        embedder.run(self.task)
        return self.task.n_views


def _worker_device() -> torch.device:
    """Workers that see several GPUs take one each, by the number that ends their name."""
    from distributed import get_worker

    number = str(get_worker().name).rpartition("-")[2]
    if torch.cuda.device_count() > 1 and number.isdigit():
        return torch.device("cuda", int(number) % torch.cuda.device_count())
    return best_device()
