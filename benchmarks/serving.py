"""Time what is done with a trained run: predict, a cold start, evaluate, explain and audit.

    python -m benchmarks.serving RUN PHOTOS

PHOTOS is a folder of some hundreds of photos. The run is copied, and needs its cache and photos.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from pipeline import Classifier
from stages.data.datasets.files import find_photos
from stages.devices import choose_device

N_ROUNDS = 3


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def side_by_side(*works: Callable[[], object]) -> list[float]:
    """The median time of each. They take turns, so that a busy spell slows all of them."""
    rounds = [[seconds(work) for work in works] for _ in range(N_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def python(*words: str | Path) -> Callable[[], object]:
    return lambda: subprocess.run([sys.executable, *words], check=True, capture_output=True)


def rates(run: Path, folder: Path, n_photos: int) -> list[float]:
    """Photos a second, by default and with `fast`."""
    exact, fast = (Classifier.load(run, fast=fast) for fast in (False, True))
    times = side_by_side(lambda: exact.predict(folder), lambda: fast.predict(folder))
    return [n_photos / each for each in times]


def main(run: Path, folder: Path) -> None:
    photos = find_photos([folder])
    print(f"{choose_device()}, {torch.get_num_threads()} threads, {len(photos):,} photos")
    exact, fast = rates(run, folder, len(photos))
    print(f"predict a folder  {exact:8.1f} photos/s, and {fast:.1f} with --fast")
    imports, one = side_by_side(
        python("-c", "import torch, timm"),
        python("-m", "pipeline", "predict", "--run", run, photos[0]),
    )
    print(f"predict one, cold {one:8.2f} s, {one - imports:.2f} s beyond importing torch and timm")
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(run, Path(scratch, "run"))
        for command in ("evaluate", "explain", "audit"):
            print(
                f"{command:17} {seconds(python('-m', 'pipeline', command, '--run', copy)):8.1f} s"
            )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
