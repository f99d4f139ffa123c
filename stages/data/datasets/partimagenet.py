"""PartImageNet (He et al. 2022), in its OOD and Seg versions, with its part masks."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from stages.console import note
from stages.data.datasets.imagenet import class_names
from stages.data.datasets.model import Annotations, Dataset, Mask, Photo, Split
from stages.data.datasets.outlines import Outlines, encloses_area
from stages.data.datasets.published import Published, lines

AUTHORS_SPLIT = "train_test_split_pimagenet_ood.txt"
SOURCE = "github.com/TACJu/PartImageNet"


def read_ood(root: Path, scratch: Path) -> Dataset:
    """The publisher's splits share no classes, so PDiscoFormer's authors split `train` again."""
    splits: dict[str, Split] | None = None
    if (root / AUTHORS_SPLIT).exists():
        rows = map(str.split, lines(root / AUTHORS_SPLIT))
        splits = {name: "test" if is_test == "1" else "train" for _, is_test, _, _, name in rows}
    else:
        note(
            f"For PDiscoFormer's split, copy data_sets/{AUTHORS_SPLIT} from "
            f"github.com/ananthu-aniraj/pdiscoformer to {root}."
        )
    photos = [
        Photo(
            f"train/{synset}/{name}",
            (class_names()[synset],),
            splits[name] if splits else None,
            annotations=truth,
        )
        for name, synset, truth in _read_coco(root / "train.json")
    ]
    return Dataset("partimagenet", root, photos)


def read_seg(root: Path, scratch: Path) -> Dataset:
    splits: dict[str, Split] = {"train": "train", "val": "train", "test": "test"}
    photos = [
        Photo(f"images/{folder}/{name}", (class_names()[synset],), split, annotations=truth)
        for folder, split in splits.items()
        for name, synset, truth in _read_coco(root / "annotations" / folder / f"{folder}.json")
    ]
    return Dataset("partimagenet-seg", root, photos)


def _read_coco(file: Path) -> Iterator[tuple[str, str, Annotations | None]]:
    """Each photo's file name, synset and masks. COCO's categories count from 0, and ours from 1."""
    coco = json.loads(file.read_bytes())
    polygons: defaultdict[int, list[tuple[int, list[list[float]]]]] = defaultdict(list)
    for part in coco["annotations"]:
        if not part.get("iscrowd"):
            polygons[part["image_id"]] += [
                (part["category_id"] + 1, [polygon])
                for polygon in filter(encloses_area, part["segmentation"])
            ]
    for image in coco["images"]:
        name = Path(image["file_name"]).name
        outlines = Outlines((image["width"], image["height"]), polygons[image["id"]])
        truth = Annotations(
            mask=Mask(file, outlines.whole), part_mask=Mask(file, outlines.numbered)
        )
        yield name, name.partition("_")[0], truth if outlines.objects else None


OOD = Published(
    folders=("PartImageNet_OOD", "PartImageNet_OOD/partimagenet", "partimagenet"),
    marker="train.json",
    read=read_ood,
    how_to_get=f"Get PartImageNet_OOD from {SOURCE}, and put train.json and the unpacked train/ "
    "in data/PartImageNet_OOD.",
)
SEG = Published(
    folders=("PartImageNet",),
    marker="annotations/train/train.json",
    read=read_seg,
    how_to_get=f"Get PartImageNet_Seg from {SOURCE}, and put its images/ and annotations/ in "
    "data/PartImageNet.",
)
