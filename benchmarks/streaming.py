"""Train from a cache that is four times the memory allowed, beside the disk and a resident run.

    python -m benchmarks.streaming --cap-gb 2 --folder SCRATCH

The cap is checked, not enforced: each run is a process of its own whose peak resident memory is
reported, and the cache's files are dropped from the page cache all the while, so every read goes to
the disk. To enforce it too, run under `systemd-run --user --scope -p MemoryMax=2G`. Linux only.
"""

import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import typer
import xxhash

import pipeline
from cache.chunks import write_chunk
from cache.format import Header
from cache.plan import Want, make_plan
from cache.quantisers import QUANTISERS
from cache.store import Folder
from cache.writer import writing
from pipeline.commands.tables import print_table
from stages.data.features import Features
from stages.devices import choose_device
from stages.embed.config import EmbedConfig
from stages.fit_head import order
from stages.fit_head.feed import Feed
from stages.images.encoding import Encoding, Size
from stages.images.views import view_names

N_PATCHES, WIDTH, N_CLASSES, BATCH_SIZE = 256, 384, 101, 64  # ViT-S/14 at 224 px, on Food-101.
ROWS_PER_CHUNK, ROWS_PER_BLOCK = 256, 16
VIEWS = view_names(1, 0)
DROP_SECONDS = 0.5


@dataclass(frozen=True)
class Result:
    n_images: int
    seconds: float
    peak_bytes: int

    @property
    def rate(self) -> float:
        return self.n_images / self.seconds


def make_cache(folder: Path, n_bytes: float, storage: str) -> int:
    """Write about `n_bytes` of random tokens, and return the bytes in one view of one image."""
    tokens = torch.randn(ROWS_PER_CHUNK, N_PATCHES, WIDTH)
    arrays = QUANTISERS[storage].encode(tokens)
    arrays |= {"cls": tokens[:, 0].half(), "affine": torch.eye(2, 3).repeat(len(tokens), 1, 1)}
    view_bytes = sum(array[0].nbytes for array in arrays.values())
    n_images = round(n_bytes / view_bytes / len(VIEWS))
    keys = [xxhash.xxh3_128_hexdigest(str(number).encode()) for number in range(n_images)]
    encoding = Encoding("synthetic", "0" * 32, Size(224, 224), "centre")
    header = Header(encoding.to_json(), storage, ROWS_PER_CHUNK, ROWS_PER_BLOCK)
    with writing(Folder(folder), header) as writer:
        plan = make_plan([Want("train", keys, VIEWS)], writer.inventory, ROWS_PER_CHUNK)
        for job in plan.jobs:
            rows = {name: array[: len(job.keys)].numpy() for name, array in arrays.items()}
            for chunk in job.chunks:
                write_chunk(writer.store, header, chunk, job.keys, rows)
        columns = {
            "hash": keys,
            "label": [str(number % N_CLASSES) for number in range(n_images)],
            "split": ["train"] * n_images,
            "group": pa.nulls(n_images, pa.string()),
            "section": ["train"] * n_images,
            "row": [plan.rows["train"][key][1] for key in keys],
        }
        writer.commit(plan, {"images": pa.table(columns)}, {"train": VIEWS}, {"grid": [16, 16]})
    for path in folder.rglob("c.*"):  # Only pages that are on the disk can be dropped.
        with path.open("rb") as file:
            os.fsync(file.fileno())
    return view_bytes


@contextmanager
def uncached(folder: Path) -> Iterator[None]:
    files, done = list(folder.rglob("tokens/c.*")), threading.Event()

    def drop() -> None:
        for path in files:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def keep_dropping() -> None:
        while not done.wait(DROP_SECONDS):
            drop()

    drop()
    dropper = threading.Thread(target=keep_dropping)
    dropper.start()
    try:
        yield
    finally:
        done.set()
        dropper.join()


def disk_rate(folder: Path) -> float:
    """Bytes a second, reading whole files one after another."""
    buffer, n_bytes = bytearray(2**23), 0
    with uncached(folder):
        start = time.perf_counter()
        for path in sorted(folder.rglob("tokens/c.*")):
            with path.open("rb", buffering=0) as file:
                while n_read := file.readinto(buffer):
                    n_bytes += n_read
        return n_bytes / (time.perf_counter() - start)


def drain(folder: Path) -> tuple[int, float]:
    """Take an epoch's batches as fast as they come, as a GPU would."""
    features = Features(folder)
    ids = features.ids("train")
    feed = Feed(features, ids, VIEWS, choose_device(), memory_gb=0)
    n_images, per_window = len(ids) - len(ids) % BATCH_SIZE, feed.images_per_window(BATCH_SIZE)
    rng = np.random.default_rng(0)
    runs = order.runs(features.blocks(ids), features.labels(features.classes))
    windows = order.windows(runs, len(VIEWS), n_images, per_window, rng)
    start = time.perf_counter()
    for _ in feed.batches(windows, BATCH_SIZE):
        pass
    return n_images, time.perf_counter() - start


def train(folder: Path, memory_gb: float | None, settings: dict[str, str]) -> tuple[int, float]:
    """Time one epoch, from its first batch being asked for to its last being handed over."""
    batches, times = Feed.batches, []

    def timed(*arguments: object) -> Iterator[object]:
        times.append(time.perf_counter())
        for batch in batches(*arguments):
            times.append(time.perf_counter())
            yield batch

    Feed.batches = timed
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        pipeline.fit_head(folder, epochs=1, batch_size=BATCH_SIZE, memory_gb=memory_gb, **settings)
    return (len(times) - 1) * BATCH_SIZE, times[-1] - times[0]


def measure(job: Callable[..., tuple[int, float]], folder: Path, *arguments: object) -> Result:
    with (
        uncached(folder),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return Result(*pool.submit(job, folder, *arguments).result(), pool.submit(_peak).result())


def _peak() -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024


def main(
    cap_gb: float = 2,
    head: str = "pdiscoformer",
    recipe: str = "paper",
    storage: str = EmbedConfig.storage,
    folder: Path = Path(),
) -> None:
    """Random tokens have no regions to probe, so the recipe cannot be a grounded one."""
    settings = {"head": head, "recipe": recipe}
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As the command line does.
    with tempfile.TemporaryDirectory(dir=folder.absolute()) as scratch:
        large, small = Path(scratch, "large"), Path(scratch, "small")
        view_bytes = make_cache(large, 4 * cap_gb * 1e9, storage)
        make_cache(small, 0.4 * cap_gb * 1e9, storage)
        disk = disk_rate(large)
        results = {
            "feed alone, streamed": measure(drain, large),
            "training, resident, a tenth": measure(train, small, None, settings),
            "training, streamed, a tenth": measure(train, small, 0, settings),
            "training, streamed": measure(train, large, 0, settings),
        }
    disk_images = disk / (2 * view_bytes)
    rows = [
        [name, f"{r.n_images:,}", f"{r.seconds:.2f}", f"{r.rate:,.0f}", f"{r.peak_bytes / 1e9:.2f}"]
        for name, r in results.items()
    ]
    print_table([["", "images", "seconds", "images/s", "peak GB"], *rows])
    fed, resident, tenth, streamed = results.values()
    print(f"The disk reads {disk / 1e9:.2f} GB/s, or {disk_images:,.0f} images/s in two views.")
    print(f"The feed alone runs at {fed.rate / disk_images:.0%} of the disk.")
    slower = min(disk_images, resident.rate)
    print(f"Training streams at {streamed.rate / slower:.0%} of the slower of disk and resident.")
    more, longer = streamed.n_images / tenth.n_images, streamed.seconds / tenth.seconds
    print(f"{more:.1f} times the images take {longer:.1f} times as long.")
    print(f"Peak memory is {streamed.peak_bytes / (cap_gb * 1e9):.0%} of the {cap_gb:g} GB cap.")


if __name__ == "__main__":
    typer.run(main)
