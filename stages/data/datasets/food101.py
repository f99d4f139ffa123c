"""Food-101 (Bossard et al. 2014)."""

from pathlib import Path

from stages.data.datasets.download import Download
from stages.data.datasets.model import Dataset, Photo
from stages.data.datasets.published import Published, lines


def read(root: Path, scratch: Path) -> Dataset:
    photos = [
        Photo(f"images/{stem}.jpg", (stem.partition("/")[0],), split)
        for split in ("train", "test")
        for stem in lines(root / "meta" / f"{split}.txt")
    ]
    return Dataset("food101", root, photos)


FOOD101 = Published(
    folders=("food-101",),
    marker="meta/train.txt",
    read=read,
    downloads=(
        Download(
            "http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz", "85eeb15f3717b99a5da872d97d918f87"
        ),
    ),
)
