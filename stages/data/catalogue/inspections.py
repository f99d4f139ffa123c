"""Inspect a data set's photos on every core, in the background."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from itertools import batched
from typing import NamedTuple

from cache.errors import PipelineError
from stages.console import progress
from stages.data.catalogue.inspector import Found, Inspector
from stages.data.catalogue.masks import masks_of
from stages.data.datasets.model import Photo
from stages.images.processes import decoding_processes

MIN_PHOTOS_FOR_PROCESSES, PHOTOS_PER_TASK = 500, 64
PHOTOS_PER_PROCESS = 256  # Fewer take less time than a process does to start.
LARGE_FILE_BYTES = 1_000_000


class File(NamedTuple):
    photo: Photo
    stamp: str  # Changes with the photo or its masks, even if the modified time is put back.
    n_bytes: int
    number: int  # Its place in the data set.


class Inspections:
    def __init__(self, inspector: Inspector, photos: Sequence[Photo]) -> None:
        self.inspector = inspector
        self.files = [File(photo, *_stat(inspector, photo), n) for n, photo in enumerate(photos)]
        self._pools: list[Executor] = []
        self._begun: dict[int, tuple[Future[list[Found]], int]] = {}  # A task, and a place in it.

    def begin(self, files: Sequence[File]) -> None:
        """Many small photos need processes to use every core. Large ones go to threads, which
        share the decoder's memory budget."""
        from joblib import cpu_count

        new = [file for file in files if file.number not in self._begun]
        small = [file for file in new if file.n_bytes < LARGE_FILE_BYTES]
        if len(small) >= MIN_PHOTOS_FOR_PROCESSES:
            n_processes = min(cpu_count(), 1 + len(small) // PHOTOS_PER_PROCESS)
            self._submit(decoding_processes(n_processes), small, PHOTOS_PER_TASK)
            new = [file for file in new if file.n_bytes >= LARGE_FILE_BYTES]
        if new:
            self._submit(ThreadPoolExecutor(cpu_count()), new, 1)

    def of(self, files: Sequence[File]) -> Iterator[tuple[File, Found]]:
        """Wait for these, and then drop whatever else was begun."""
        try:
            self.begin(files)
            are_early = [self._begun[file.number][0].done() for file in files]
            with progress("Checking photos", len(files), "photos", sum(are_early)) as advance:
                for file, is_early in zip(files, are_early, strict=True):
                    task, place = self._begun.pop(file.number)
                    yield file, task.result()[place]
                    advance(0 if is_early else 1)
        except BrokenExecutor as error:
            raise PipelineError(
                "A process that was checking photos was killed. Free some memory, then run the "
                "same command again."
            ) from error
        self.close()

    def close(self) -> None:
        while self._begun:
            self._begun.popitem()[1][0].cancel()
        while self._pools:
            self._pools.pop().shutdown(wait=False)

    def _submit(self, pool: Executor, files: Sequence[File], step: int) -> None:
        self._pools.append(pool)
        for some in batched(files, step):
            task = pool.submit(self.inspector.inspect_each, [file.photo for file in some])
            self._begun |= {file.number: (task, place) for place, file in enumerate(some)}


def _stat(inspector: Inspector, photo: Photo) -> tuple[str, int]:
    """A stamp, and the photo's size in bytes."""
    files = [f"{inspector.root}/{photo.path}"]
    files += [str(file) for mask in masks_of(photo).values() for file in mask.files]
    try:
        stats = list(map(os.stat, files))
    except (OSError, ValueError):  # Reading it will give the reason.
        return "", 0
    stamp = " ".join(f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}" for stat in stats)
    return stamp + inspector.decoding.selection, stats[0].st_size
