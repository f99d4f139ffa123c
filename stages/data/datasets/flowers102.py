"""Oxford Flowers-102 (Nilsback and Zisserman 2008), with its segmentations if they are present."""

from pathlib import Path

import numpy as np

from stages.data.datasets.download import Download
from stages.data.datasets.masks import read_values
from stages.data.datasets.model import BACKGROUND, OBJECT, Annotations, Dataset, Mask, Photo, Split
from stages.data.datasets.published import Published, matlab

LISTS: dict[Split, str] = {"train": "trnid", "val": "valid", "test": "tstid"}
SITE = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102"


def read(root: Path, scratch: Path) -> Dataset:
    from torchvision.datasets import Flowers102  # The publisher gives numbers, but no names.

    class_ids = matlab(root / "imagelabels.mat")["labels"]
    lists = matlab(root / "setid.mat")
    photos = []
    for split, name in LISTS.items():
        for number in lists[name]:
            cutout = root / "segmim" / f"segmim_{number:05}.jpg"
            photos.append(
                Photo(
                    f"jpg/image_{number:05}.jpg",
                    (Flowers102.classes[class_ids[number - 1] - 1],),
                    split,
                    annotations=Annotations(mask=Mask(cutout, _read_cutout))
                    if cutout.exists()
                    else None,
                )
            )
    return Dataset("flowers102", root, photos)


def _read_cutout(file: Path) -> np.ndarray:
    """A segmentation is a JPEG of the flower on pure blue, give or take its compression."""
    is_blue = (np.abs(read_values(file) - np.array([0, 0, 255])) < 48).all(axis=-1)
    return np.where(is_blue, BACKGROUND, OBJECT)


FLOWERS102 = Published(
    folders=("flowers-102",),
    marker="setid.mat",
    read=read,
    downloads=(
        Download(f"{SITE}/102flowers.tgz", "52808999861908f626f3c1f4e79d11fa"),
        Download(f"{SITE}/imagelabels.mat", "e0620be6f572b9609742df49c70aed4d"),
        Download(f"{SITE}/setid.mat", "a5357ecc9cb78c4bef273ce3793fc85c"),
    ),
)
