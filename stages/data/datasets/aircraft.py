"""FGVC Aircraft (Maji et al. 2013), by variant, with its boxes."""

from pathlib import Path

from stages.data.datasets.download import Download
from stages.data.datasets.model import Annotations, Dataset, Photo, Split
from stages.data.datasets.published import Published, matlab_box, pairs

COPYRIGHT_BANNER = 20
LISTS: dict[Split, str] = {"train": "trainval", "test": "test"}


def read(root: Path, scratch: Path) -> Dataset:
    box_list = root / "data" / "images_box.txt"
    boxes = pairs(box_list) if box_list.exists() else {}
    truth = {
        image: Annotations([matlab_box(*map(int, box.split()))]) for image, box in boxes.items()
    }
    photos = [
        Photo(f"data/images/{image}.jpg", (variant,), split, annotations=truth.get(image))
        for split, name in LISTS.items()
        for image, variant in pairs(root / "data" / f"images_variant_{name}.txt").items()
    ]
    return Dataset("aircraft", root, photos, banner=COPYRIGHT_BANNER)


AIRCRAFT = Published(
    folders=("fgvc-aircraft-2013b",),
    marker="data/images_variant_trainval.txt",
    read=read,
    downloads=(
        Download(
            "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz",
            "d4acdd33327262359767eeaa97a4f732",
        ),
    ),
)
