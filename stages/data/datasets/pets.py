"""Oxford-IIIT Pet (Parkhi et al. 2012), with its trimaps."""

from pathlib import Path

import numpy as np

from stages.data.datasets.download import Download
from stages.data.datasets.masks import read_values
from stages.data.datasets.model import (
    BACKGROUND,
    IGNORE,
    OBJECT,
    Annotations,
    Dataset,
    Mask,
    Photo,
    Split,
)
from stages.data.datasets.published import Published, pairs

LISTS: dict[Split, str] = {"train": "trainval.txt", "test": "test.txt"}
SITE = "https://www.robots.ox.ac.uk/~vgg/data/pets/data"


def read(root: Path, scratch: Path) -> Dataset:
    photos = []
    for split, name in LISTS.items():
        for stem in pairs(root / "annotations" / name):
            trimap = root / "annotations" / "trimaps" / f"{stem}.png"
            annotations = Annotations(mask=Mask(trimap, _read_trimap)) if trimap.exists() else None
            breed = stem.rpartition("_")[0]
            photos.append(Photo(f"images/{stem}.jpg", (breed,), split, annotations=annotations))
    return Dataset("pets", root, photos)


def _read_trimap(file: Path) -> np.ndarray:
    trimap = read_values(file)
    return np.select([trimap == 1, trimap == 2], [OBJECT, BACKGROUND], IGNORE)


PETS = Published(
    folders=("oxford-iiit-pet",),
    marker="annotations/trainval.txt",
    read=read,
    downloads=(
        Download(f"{SITE}/images.tar.gz", "5c4f3ee8e5d25df40f4fd59a7f44e54c"),
        Download(f"{SITE}/annotations.tar.gz", "95a8c909bbe2e81eed6a22bccdf3f68f"),
    ),
)
