"""Make data sets of several photos to a frame, each as a table with its photos beside it.

    python -m benchmarks.composites sheets TILES/labels.csv OUT
    python -m benchmarks.composites more-sheets TILES/labels.csv OUT
    python -m benchmarks.composites mosaics FOOD-101 OUT

A sheet is 4 by 4 magnetic tiles of 224 px, of which one is defective or none, with its mask. Embed
it with `--size 896`. `sheets` uses 80 of the defective training tiles, and `more-sheets` all 306,
with the same test sheets. A mosaic is four dishes, and has each one's label.
"""

import csv
import sys
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from pathlib import Path

import numpy as np
from PIL import Image

from stages.data.datasets import Photo, ReadOptions, load_dataset

SIDE, CLEAN = 224, "Free"
SHEETS, MOSAICS = {"train": 160, "test": 80}, {"train": 750, "test": 300}

Composite = tuple[str, str, Image.Image, Image.Image | None]  # Split, label, photo and mask.


def tiled(pictures: list[Image.Image], n_across: int) -> Image.Image:
    frame = Image.new(pictures[0].mode, (SIDE * n_across,) * 2)
    for place, picture in enumerate(pictures):
        row, column = divmod(place, n_across)
        frame.paste(picture.resize((SIDE, SIDE)), (column * SIDE, row * SIDE))
    return frame


def sheets(
    source: Path, rng: np.random.Generator, counts: Mapping[str, int | None] = SHEETS
) -> Iterator[Composite]:
    """With no count, there is a sheet for every defective tile, and as many clean sheets."""
    dataset = load_dataset(str(source), None, source, ReadOptions())
    for split, count in counts.items():
        photos = [photo for photo in dataset.photos if photo.split == split]
        clean = [photo for photo in photos if photo.label == CLEAN]
        defective = rng.permutation([photo for photo in photos if photo.annotations])
        for number in range(count or 2 * len(defective)):
            chosen: list[Photo] = list(rng.choice(clean, 16, replace=False))
            masks, label = [Image.new("L", (SIDE, SIDE))] * 16, "clean"
            if number % 2:
                place, label = rng.integers(16), "defective"
                chosen[place] = defective[number // 2]
                masks[place] = Image.fromarray(
                    np.uint8(255 * chosen[place].annotations.mask.values())
                )
            pictures = [Image.open(dataset.root / photo.path).convert("L") for photo in chosen]
            yield split, label, tiled(pictures, 4), tiled(masks, 4) if number % 2 else None


def more_sheets(source: Path, rng: np.random.Generator) -> Iterator[Composite]:
    yield from sheets(source, deepcopy(rng), {"train": None})
    yield from (sheet for sheet in sheets(source, rng) if sheet[0] == "test")


def mosaics(source: Path, rng: np.random.Generator) -> Iterator[Composite]:
    dataset = load_dataset("food101", source, source, ReadOptions())
    for split, count in MOSAICS.items():
        photos = rng.permutation([photo for photo in dataset.photos if photo.split == split])
        for four in photos[: 4 * count].reshape(-1, 4):
            pictures = [Image.open(dataset.root / photo.path).convert("RGB") for photo in four]
            yield split, ";".join(sorted({photo.label for photo in four})), tiled(pictures, 2), None


KINDS: dict[str, Callable[[Path, np.random.Generator], Iterator[Composite]]] = {
    "sheets": sheets,
    "more-sheets": more_sheets,
    "mosaics": mosaics,
}

if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in KINDS:
        sys.exit(__doc__)
    source, out = map(Path, sys.argv[2:])
    out.mkdir(parents=True)
    made = KINDS[sys.argv[1]](source, np.random.default_rng(0))
    with (out / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "label", "split", "mask"])
        for number, (split, label, photo, mask) in enumerate(made):
            photo.save(out / f"{number}.jpg", quality=95)
            if mask:
                mask.save(out / f"{number}-mask.png")
            table.writerow([f"{number}.jpg", label, split, f"{number}-mask.png" if mask else ""])
