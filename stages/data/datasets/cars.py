"""Stanford Cars (Krause et al. 2013), with its boxes."""

from pathlib import Path

from stages.data.datasets.model import Annotations, Dataset, Photo, Split
from stages.data.datasets.published import Published, matlab, matlab_box

LISTS: dict[Split, str] = {
    "train": "devkit/cars_train_annos.mat",
    "test": "cars_test_annos_withlabels.mat",
}
CORNERS = ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2")


def read(root: Path, scratch: Path) -> Dataset:
    names = matlab(root / "devkit" / "cars_meta.mat")["class_names"]
    photos = [
        Photo(
            f"cars_{split}/{car['fname']}",
            (str(names[car["class"] - 1]),),
            split,
            annotations=Annotations([matlab_box(*(int(car[corner]) for corner in CORNERS))]),
        )
        for split, file in LISTS.items()
        for car in matlab(root / file)["annotations"]
    ]
    return Dataset("cars", root, photos)


CARS = Published(
    folders=("stanford_cars",),
    marker="devkit/cars_meta.mat",
    read=read,
    how_to_get="Its publisher's download is gone. From a mirror, put cars_train/, cars_test/, "
    "devkit/ and cars_test_annos_withlabels.mat in data/stanford_cars.",
)
