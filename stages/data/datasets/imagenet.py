"""ImageNet-1k (Russakovsky et al. 2015), and the test sets V2, Sketch, R and A."""

from functools import cache, partial
from pathlib import Path

from cache.errors import PipelineError
from stages.data.datasets.download import Download
from stages.data.datasets.files import photos_in
from stages.data.datasets.model import Dataset, Photo, Split
from stages.data.datasets.published import Published, lines, matlab

SYNSET = "n" + "[0-9]" * 8
KAGGLE_PHOTOS = "ILSVRC/Data/CLS-LOC"
HENDRYCKS = "https://people.eecs.berkeley.edu/~hendrycks"


@cache
def class_names() -> dict[str, str]:
    """Each class's name by synset and by index. Words alone won't do: two classes are `crane`."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo("imagenet-1k")
    names = {}
    for index, synset in enumerate(info.label_names()):
        word = info.label_name_to_description(synset).partition(",")[0]
        names[synset] = names[str(index)] = f"{word} ({synset})"
    return names


def read(root: Path, scratch: Path) -> Dataset:
    folders: dict[Split, str] = {"train": "train", "test": "val"}
    photos = []
    for split, folder in folders.items():
        paths = photos_in(root / folder)
        synsets = _loose_synsets(root) if any("/" not in path for path in paths) else {}
        for path in paths:
            synset = path.partition("/")[0] if "/" in path else synsets[path.partition(".")[0]]
            photos.append(Photo(f"{folder}/{path}", (class_names()[synset],), split))
    return Dataset("imagenet", root, photos)


def _loose_synsets(root: Path) -> dict[str, str]:
    """The class of each validation photo, which the publisher does not sort into folders."""
    if (devkit := root / "ILSVRC2012_devkit_t12" / "data").is_dir():
        synsets = {
            int(s["ILSVRC2012_ID"]): s["WNID"] for s in matlab(devkit / "meta.mat")["synsets"]
        }
        truth = lines(devkit / "ILSVRC2012_validation_ground_truth.txt")
        return {f"ILSVRC2012_val_{n:08}": synsets[int(id)] for n, id in enumerate(truth, 1)}
    for folder in (root, *root.parents[:3]):
        if (solution := folder / "LOC_val_solution.csv").exists():
            return dict(line.split()[0].split(",") for line in lines(solution))
    raise PipelineError(
        f"The photos in {root / 'val'} are not in class folders. Unpack "
        f"ILSVRC2012_devkit_t12.tar.gz in {root}, which holds their labels."
    )


def _read_test_set(name: str, root: Path, scratch: Path) -> Dataset:
    names = class_names()
    photos = [Photo(path, (names[path.partition("/")[0]],), "test") for path in photos_in(root)]
    return Dataset(name, root, photos)


IMAGENET = Published(
    folders=("imagenet", "ILSVRC2012", KAGGLE_PHOTOS),
    marker=f"train/{SYNSET}",
    read=read,
    how_to_get="Get ILSVRC2012 from image-net.org, which needs an account. In data/imagenet, "
    "unpack the training photos to train/SYNSET/, the validation photos to val/, and the devkit.",
)
V2 = Published(
    folders=("imagenetv2-matched-frequency-format-val", "imagenet-v2"),
    marker="[0-9]*/*.jpeg",
    read=partial(_read_test_set, "imagenet-v2"),
    how_to_get="Get imagenetv2-matched-frequency.tar.gz from "
    "huggingface.co/datasets/vaishaal/ImageNetV2, and unpack it in data/.",
)
SKETCH = Published(
    folders=("sketch", "imagenet-sketch"),
    marker=SYNSET,
    read=partial(_read_test_set, "imagenet-sketch"),
    how_to_get="Get ImageNet-Sketch.zip from huggingface.co/datasets/songweig/imagenet_sketch, "
    "and unpack it in data/.",
)
RENDITIONS = Published(
    folders=("imagenet-r",),
    marker=SYNSET,
    read=partial(_read_test_set, "imagenet-r"),
    downloads=(Download(f"{HENDRYCKS}/imagenet-r.tar", "a61312130a589d0ca1a8fca1f2bd3337"),),
)
ADVERSARIAL = Published(
    folders=("imagenet-a",),
    marker=SYNSET,
    read=partial(_read_test_set, "imagenet-a"),
    downloads=(Download(f"{HENDRYCKS}/imagenet-a.tar", "c3e55429088dc681f30d81f4726b6595"),),
)
