"""Time each stage beside stock PyTorch, in one run. `benchmarks.peer` has the fastest peer.

    python -m benchmarks.speed embed [--photos 404] [--backbone NAME] [--size 224]
    python -m benchmarks.speed heads [--classes 101] [--batch-size 64] [--default] [--no-compile]
    python -m benchmarks.speed whole [--dataset NAME --root DIR | --photos 101000] [--epochs 50]
    python -m benchmarks.speed defaults [--photos 101000] [--also "--epochs 50"]...
    python -m benchmarks.speed decisions [--photos 10100]
    python -m benchmarks.speed growth [--photos 10100]
    python -m benchmarks.speed photos --keep DIR [--photos 101000]

Without a data set, the photos are generated: 512 px JPEGs in 101 classes, a quarter for testing.
`defaults` has no baseline: it times `embed`, `fit-head`, and `fit-head` with each `--also`.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageChops
from safetensors.torch import save_file

from benchmarks import baseline
from cache.quantisers import QUANTISERS
from stages.data.features import Features, photos_folder
from stages.devices import choose_device, tensor_cores
from stages.embed.config import EmbedConfig
from stages.embed.probes import PASSES
from stages.fit_head.config import FitConfig
from stages.fit_head.step import Step
from stages.images.geometry import Grid
from stages.models.heads import Shape, build_head, find_recipe, recipes
from stages.models.tasks import TASKS

DEVICE, DEFAULTS = choose_device(), EmbedConfig()
SECONDS = 2 if DEVICE.type == "cuda" else 5
N_CLASSES = 101


def rate(steps: Iterator[object], n_each: int) -> float:
    """Items a second over at least `SECONDS`, after warming up."""

    def now() -> float:
        if DEVICE.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    n_at_once = 20 if DEVICE.type == "cuda" else 1
    list(itertools.islice(steps, n_at_once))
    start, n_steps = now(), 0
    while now() - start < SECONDS:
        n_steps += sum(1 for _ in itertools.islice(steps, n_at_once))
    return n_steps * n_each / (now() - start)


def command(folder: Path, *words: object) -> tuple[float, str]:
    """Run a whole command. Return its seconds, start-up included, and what it printed."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "pipeline", *map(str, words)]
    done = subprocess.run(line, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
    return time.perf_counter() - start, done.stdout.strip()


def generate(folder: Path, n_photos: int) -> Path:
    """Draw JPEGs of Food-101's shapes and file sizes, unless they are there already."""
    if not folder.exists():
        for split, label in itertools.product(("train", "test"), range(N_CLASSES)):
            (folder / split / str(label)).mkdir(parents=True)
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(draw, folder), range(n_photos), chunksize=256))
    return folder


def draw(folder: Path, number: int) -> None:
    size = [(512, 512), (512, 512), (512, 384), (384, 512)][number % 4]
    colours = np.random.default_rng(number).integers(200, size=(8, 8, 3), dtype=np.uint8)
    blotches = Image.fromarray(colours).resize((128, 128)).resize(size, Image.Resampling.NEAREST)
    split = "test" if number // N_CLASSES % 4 == 3 else "train"
    photo = ImageChops.add(blotches, texture(size, number % 7))
    photo.save(folder / split / str(number % N_CLASSES) / f"{number}.jpg")


@cache
def texture(size: tuple[int, int], seed: int) -> Image.Image:
    noise = np.random.default_rng(seed).integers(56, size=(192, 192, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize(size)


def count_views(features: Features) -> int:
    views, counts = features.manifest.views, features.manifest.counts
    n_probed = len(features.images["probes_row"].drop_null())
    return sum(len(views[split]) * n for split, n in counts.items()) + PASSES * n_probed


def embed(folder: Path, options: argparse.Namespace) -> None:
    photos = generate(folder / "photos", options.photos)
    seconds, cache = command(folder, "embed", "--dataset", photos, "--probes", 0, *options.flags)
    n_views, n_pairs = count_views(Features(folder / cache)), 64 if DEVICE.type == "cuda" else 4
    print(
        f"embed, whole command: {n_views} views in {seconds:.1f} s, {n_views / seconds:.1f} views/s"
    )
    if not options.baseline:
        return
    again, _ = command(folder, "embed", "--dataset", photos, "--probes", 0, *options.flags)
    batches = baseline.embedded(
        sorted(photos.rglob("*.jpg")), options.backbone, int(options.size), n_pairs, DEVICE
    )
    stock = rate(batches, 2 * n_pairs)
    print(f"embed again, with nothing to do: {again:.1f} s")
    print(f"stock timm, PIL loader: {stock:.1f} views/s; ours is {n_views / seconds / stock:.2f}x")


def heads(folder: Path, options: argparse.Namespace) -> None:
    n_views, shape = 2 * options.batch_size, Shape(options.classes, Grid(16, 16), 384)
    tokens, quantiser = torch.randn(n_views, 256, 384, device=DEVICE), QUANTISERS[DEFAULTS.storage]
    stock = rate(baseline.trained(itertools.repeat(tokens), options.classes), options.batch_size)
    print(f"stock head: {stock:.0f} images/s")
    pool = quantiser.encode(tokens) | {
        "cls": tokens[:, 0].half(),
        "affine": torch.eye(2, 3, device=DEVICE).repeat(n_views, 1, 1),
        "labels": torch.arange(n_views, device=DEVICE)[:, None] % options.classes,
    }
    order = torch.randperm(n_views, device=DEVICE)
    del tokens
    default = find_recipe(FitConfig.head)  # From a large cache, it sees one view of each image.
    others = [] if options.default else [r for r in recipes().values() if r is not default]
    for recipe, views_each in [(default, 1), *((recipe, 2) for recipe in (default, *others))]:
        rows = order[: views_each * options.batch_size]
        if DEVICE.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        head = build_head(replace(recipe, batch_size=options.batch_size), shape, TASKS["single"])
        batches = ({name: array[rows] for name, array in pool.items()} for _ in itertools.count())
        with closing(Step(head.to(DEVICE), quantiser, DEVICE, 10**12 * options.compile)) as step:
            steps, start = map(step, batches, itertools.repeat(1e-5)), time.perf_counter()
            next(steps)
            first, ours = time.perf_counter() - start, rate(steps, options.batch_size)
        memory = f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" * (DEVICE.type == "cuda")
        print(
            f"{recipe.head} {recipe.name}, {views_each} view(s): {ours:.0f} images/s, "
            f"{ours / stock:.1f}x{memory}, first step {first:.1f} s"
        )


def photos(folder: Path, options: argparse.Namespace) -> None:
    generate(folder / "photos", options.photos)


def defaults(folder: Path, options: argparse.Namespace) -> None:
    photos = generate(folder / "photos", options.photos)
    embedding, cache = command(folder, "embed", "--dataset", photos, *options.flags)
    n_views = count_views(Features(folder / cache))
    print(f"embed: {n_views} views in {embedding:.1f} s, {n_views / embedding:.0f} views/s")
    for flags in ["", *options.also]:
        # Generated photos would choose another kind of evidence than Food-101's do.
        fitting, _ = command(folder, "fit-head", "--evidence", "object", *flags.split())
        print(f"fit-head {flags}: {fitting:.1f} s, and {embedding + fitting:.1f} s with embed")


def decisions(folder: Path, options: argparse.Namespace) -> None:
    photos = generate(folder / "photos", options.photos)
    command(folder, "embed", "--dataset", photos, *options.flags)
    _, run = command(folder, "fit-head", "--evidence", "object")
    for words in (
        ["cross-validate", "--evidence", "object"],
        ["review"],
        ["predict", photos / "test", "--out", "found.csv"],
        ["embed", "--dataset", photos, "--within", run, *options.flags],
    ):
        print(f"{words[0]}: {command(folder, *words)[0]:.1f} s")


def growth(folder: Path, options: argparse.Namespace) -> None:
    """Time what follows `embed`, on a tenth of the photos and on all of them."""
    evidence = ["--evidence", "object"]
    for n_photos in (options.photos // 10, options.photos):
        photos = generate(folder / f"photos-{n_photos}", n_photos)
        command(folder, "embed", "--dataset", photos, "--views", 0, *options.flags)
        for words in (["fit-head", *evidence], ["cross-validate", *evidence], ["explain"]):
            print(f"{words[0]}, {n_photos} photos: {command(folder, *words)[0]:.1f} s", flush=True)


def whole(folder: Path, options: argparse.Namespace) -> None:
    dataset = options.dataset or generate(folder / "photos", options.photos)
    root = ["--root", options.root.resolve()] if options.root else []
    flags = [*root, "--views", 1, *options.flags]  # The paper compares two views.
    embedding, cache = command(folder, "embed", "--dataset", dataset, *flags)
    features = Features(folder / cache)
    names = features.images["path"].take(features.ids("train")).to_pylist()
    paths = [photos_folder(features.store) / name for name in names]
    batches = baseline.embedded(paths, DEFAULTS.backbone, int(DEFAULTS.size), 64, DEVICE)
    stock = options.epochs * len(paths) / rate(baseline.trained(batches, len(features.classes)), 64)
    batches.close()
    print(f"{options.epochs} epochs the paper's way, projected: {stock:.0f} s")
    for recipe in ("grounded", "paper"):
        fitting, _ = command(folder, "fit-head", "--recipe", recipe, "--epochs", options.epochs)
        total = embedding + fitting
        print(f"embed and {options.epochs} epochs, {recipe}: {total:.0f} s, {stock / total:.1f}x")


STAGES = {
    stage.__name__: stage for stage in (embed, heads, whole, photos, defaults, decisions, growth)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, allow_abbrev=False, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("--photos", type=int, default=404)
    parser.add_argument("--dataset")
    parser.add_argument("--root", type=Path)
    parser.add_argument("--backbone", default=DEFAULTS.backbone)
    parser.add_argument("--size", default=DEFAULTS.size)
    parser.add_argument("--classes", type=int, default=101)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--default", action="store_true", help="Time only the default head.")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--baseline", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--random-weights", action="store_true", help="They need no network.")
    parser.add_argument("--also", action="append", default=[], help="Flags for one more fit-head.")
    parser.add_argument("--keep", type=Path, help="Work in this folder, and leave it there.")
    options, flags = parser.parse_known_args()  # Other flags go to `pipeline embed`.
    options.flags = ["--backbone", options.backbone, "--size", options.size, *flags]
    with tempfile.TemporaryDirectory() as scratch, tensor_cores():
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if options.random_weights:
            save_file(timm.create_model(options.backbone).state_dict(), folder / "random")
            options.flags += ["--weights", folder / "random"]
        STAGES[options.stage](folder, options)
