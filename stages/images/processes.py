"""Processes for decoding photos, where threads would queue for Python's lock."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor

IDLE_SECONDS = 20  # After this a process ends, even if its parent was killed.
ENV = {"OMP_NUM_THREADS": "1", "PILLOW_BLOCKS_MAX": "4"}  # Pillow then reuses its memory.


def decoding_processes(n_processes: int) -> Executor:
    """Unlike the standard library's, these need no `__main__` guard in the user's script."""
    from joblib.externals import loky

    if multiprocessing.current_process().daemon:  # A daemon may start no processes.
        return ThreadPoolExecutor(n_processes)
    pool = loky.ProcessPoolExecutor(
        n_processes, timeout=IDLE_SECONDS, env=ENV, initializer=_give_way
    )
    deaf_to_ctrl_c(lambda: pool.submit(int))  # They start with their first task.
    return pool


def deaf_to_ctrl_c(start: Callable[[], object]) -> None:
    """Start processes that leave Ctrl-C to this one, even while they are still importing.

    They inherit the signal mask of the thread that starts them.
    """
    with ThreadPoolExecutor(1, initializer=_block_ctrl_c) as starter:
        starter.submit(start).result()


def _block_ctrl_c() -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _give_way() -> None:
    """They fill every core, and must not keep their parent off one. Ctrl-C is for it to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(5)
