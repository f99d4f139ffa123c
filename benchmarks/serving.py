"""Time what is done with a trained run: predict, a cold start, evaluate and explain.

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
from stages.devices import choose_device, tensor_cores
from stages.models.network import Network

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


def rates(run: Path, folder: Path, n_photos: int) -> tuple[float, float]:
    """Photos a second: of the backbone on pixels that are ready, and of predicting the folder."""
    classifier, backbone = Classifier.load(run), Network(run, choose_device()).backbone
    width, height = backbone.encoding.size
    pixels = torch.rand(backbone.batch_size, 3, height, width, device=backbone.device)

    def bare() -> None:
        with tensor_cores():
            for start in range(0, n_photos, len(pixels)):
                backbone.embed(pixels[: n_photos - start])

    alone, whole = side_by_side(bare, lambda: classifier.predict(folder))
    return n_photos / alone, n_photos / whole


def main(run: Path, folder: Path) -> None:
    photos = find_photos([folder])
    print(f"{choose_device()}, {torch.get_num_threads()} threads, {len(photos):,} photos")
    bare, predicted = rates(run, folder, len(photos))
    print(f"backbone alone    {bare:8.1f} photos/s")
    print(f"predict a folder  {predicted:8.1f} photos/s, {predicted / bare:.0%} of that")
    imports, one = side_by_side(
        python("-c", "import torch, timm"),
        python("-m", "pipeline", "predict", "--run", run, photos[0]),
    )
    print(f"predict one, cold {one:8.2f} s, {one - imports:.2f} s beyond importing torch and timm")
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(run, Path(scratch, "run"))
        for command in ("evaluate", "explain"):
            print(
                f"{command:17} {seconds(python('-m', 'pipeline', command, '--run', copy)):8.1f} s"
            )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
