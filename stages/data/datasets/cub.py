"""CUB-200-2011 (Wah et al. 2011), with its boxes and keypoints."""

import math
from pathlib import Path

from stages.console import note
from stages.data.datasets.download import Download
from stages.data.datasets.model import Annotations, Dataset, Photo
from stages.data.datasets.published import Published, lines, pairs


def read(root: Path, scratch: Path) -> Dataset:
    paths = pairs(root / "images.txt")
    classes = pairs(root / "classes.txt")
    class_ids = pairs(root / "image_class_labels.txt")
    is_training = pairs(root / "train_test_split.txt")
    boxes = pairs(root / "bounding_boxes.txt")
    parts = pairs(root / "parts" / "parts.txt")
    keypoints = _visible_keypoints(root / "parts" / "part_locs.txt")
    if n_absent := len(is_training.keys() - paths.keys()):
        note(f"train_test_split.txt lists {n_absent} id(s) that have no photo in images.txt.")

    photos = []
    for image, path in paths.items():
        x, y, width, height = map(float, boxes[image].split())
        annotations = Annotations(
            boxes=[(x, y, x + width, y + height)],
            keypoints=[keypoints.get((image, part), (math.nan, math.nan)) for part in parts],
        )
        photos.append(
            Photo(
                f"images/{path}",
                (classes[class_ids[image]],),
                "train" if is_training[image] == "1" else "test",
                annotations=annotations,
            )
        )
    return Dataset("cub", root, photos, keypoint_names=tuple(parts.values()))


def _visible_keypoints(file: Path) -> dict[tuple[str, str], tuple[float, float]]:
    return {
        (image, part): (float(x), float(y))
        for image, part, x, y, visible in map(str.split, lines(file))
        if visible == "1"
    }


CUB = Published(
    folders=("CUB_200_2011",),
    marker="image_class_labels.txt",
    read=read,
    downloads=(
        Download(
            "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
            "97eceeb196236b17998738112f37df78",
        ),
    ),
)
