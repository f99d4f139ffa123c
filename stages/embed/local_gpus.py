"""Share embedding tasks among this machine's GPUs, with a process for each.

Each thread of a worker has a pipe to this process, and takes one task at a time from it. So a
faster GPU does more of them, no port is opened, and either side notices when the other has gone.
"""

import pickle
import signal
import traceback
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

import torch
from joblib.externals.loky.backend import get_context

from cache.errors import PipelineError
from stages.devices import single_core_threads
from stages.embed.embedder import Advance, Embedder, Setup, Work
from stages.embed.schedulers import TASKS_IN_FLIGHT
from stages.images.processes import deaf_to_ctrl_c

VIEWS_TO_REPAY_WORKERS = 100_000


def to_share_among(device: str | None, n_views: int) -> list[torch.device]:
    """The GPUs that get a worker, if any do. Naming a device, even as `cuda`, means only that."""
    n_gpus = torch.cuda.device_count()
    if device or n_gpus < 2 or n_views < VIEWS_TO_REPAY_WORKERS:
        return []
    return [torch.device("cuda", number) for number in range(n_gpus)]


def run(
    setup: Setup, devices: Sequence[torch.device], works: Sequence[Work], advance: Advance
) -> None:
    context = get_context("loky")  # Its processes need no `__main__` guard in the user's script.
    idle = SimpleQueue[Connection]()

    def delegate(work: Work) -> None:
        pipe = idle.get()
        try:
            pipe.send_bytes(pickle.dumps(work))  # A failed `send` leaves a warning for later.
            failure = pipe.recv()
        except (EOFError, OSError) as error:
            raise PipelineError(
                "A GPU's process has stopped, which usually means too little memory. Finished work "
                "is kept: free some, or name one GPU with --device, and run the command again."
            ) from error
        finally:
            idle.put(pipe)
        if failure:
            raise failure
        advance(work.n_views)

    with ExitStack() as workers, ExitStack() as pipes:  # Closing the pipes ends the workers.
        for device in devices:
            pairs = [context.Pipe() for _ in range(TASKS_IN_FLIGHT[device.type])]
            worker = context.Process(target=_serve, args=(setup, device, [far for _, far in pairs]))
            deaf_to_ctrl_c(worker.start)
            workers.callback(worker.join)
            for near, far in pairs:
                idle.put(pipes.enter_context(near))
                far.close()
        with ThreadPoolExecutor(idle.qsize()) as threads:
            list(threads.map(delegate, works))


def _serve(setup: Setup, device: torch.device, pipes: Sequence[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C by closing the pipes.
    with ThreadPoolExecutor(1) as background:  # A future, so that each task can report its failure.
        embedder = background.submit(Embedder, setup, device)
    with single_core_threads(len(pipes)) as threads:
        list(threads.map(lambda pipe: _answer(pipe, embedder), pipes))
    if not embedder.exception():
        embedder.result().close()


def _answer(pipe: Connection, embedder: Future[Embedder]) -> None:
    with pipe, suppress(EOFError, ConnectionError):
        while True:
            work = pipe.recv()
            try:
                embedder.result().run(work)
            except Exception as error:
                error.add_note(traceback.format_exc())
                pipe.send(error)
            else:
                pipe.send(None)
