"""From what the user passes to `--dataset` to a list of labelled photos."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.datasets import (
    aircraft,
    cars,
    cifar,
    cub,
    demo,
    flowers102,
    food101,
    imagenet,
    parquet,
    partimagenet,
    pets,
)
from stages.data.datasets.files import find_photos
from stages.data.datasets.folder import load_folder
from stages.data.datasets.model import Dataset, Photo, ReadOptions
from stages.data.datasets.published import Published
from stages.data.datasets.text_table import load_text_table

__all__ = ["NAMED", "Dataset", "Photo", "ReadOptions", "find_photos", "load_dataset"]

# Each takes `--root`, if it was given, and the scratch folder.
NAMED: dict[str, Callable[[Path | None, Path], Dataset]] = {
    "demo": demo.Demo(),
    "demo-mark": demo.Demo("mark"),
    "demo-backdrop": demo.Demo("backdrop"),
    "food101": food101.FOOD101,
    "cub": cub.CUB,
    "pets": pets.PETS,
    "flowers102": flowers102.FLOWERS102,
    "aircraft": aircraft.AIRCRAFT,
    "cars": cars.CARS,
    "cifar10": cifar.CIFAR10,
    "cifar100": cifar.CIFAR100,
    "imagenet": imagenet.IMAGENET,
    "imagenet-v2": imagenet.V2,
    "imagenet-sketch": imagenet.SKETCH,
    "imagenet-r": imagenet.RENDITIONS,
    "imagenet-a": imagenet.ADVERSARIAL,
    "partimagenet": partimagenet.OOD,
    "partimagenet-seg": partimagenet.SEG,
}


def load_dataset(
    source: str,
    root: Path | None,
    scratch: Path,
    options: ReadOptions | None = None,
    *,
    group_by_folder: bool = False,
) -> Dataset:
    """Load a named data set, a folder or a table. Photos that we make go under `scratch`."""
    group_by_folder = options.group_by_folder if options else group_by_folder
    root = root and root.expanduser().resolve()
    if source in NAMED:
        dataset = _load_named(source, root, scratch.resolve())
    else:
        dataset = _load_path(source, root, scratch.resolve(), group_by_folder)
    if group_by_folder and not any(photo.group for photo in dataset.photos):
        raise PipelineError(
            f"--group-by-folder needs a folder laid out as CLASS/GROUP/PHOTO, and {source} is "
            "not. Leave the flag out; a table names its groups in a group column."
        )
    _report_similar_labels(dataset)
    return dataset


def _load_named(name: str, root: Path | None, scratch: Path) -> Dataset:
    if isinstance(NAMED[name], Published) and root is None and Path(name).is_dir():
        raise PipelineError(
            f"{name} is both a folder here and a published data set. Write --dataset ./{name} "
            "for your own photos, or give the published set's folder as --root."
        )
    return NAMED[name](root, scratch)


def _load_path(source: str, root: Path | None, scratch: Path, group_by_folder: bool) -> Dataset:
    path = Path(source).expanduser().absolute()
    if not source or not path.exists():
        raise PipelineError(
            f"--dataset {source} is not a folder, a table or a data set's name. "
            f"The names are {', '.join(NAMED)}."
        )
    if path.is_dir():
        if root is not None:
            raise PipelineError(f"--root is for named data sets and tables. {source} is a folder.")
        path = path.resolve()
    if shards := parquet.photo_shards(path):
        return parquet.load_shards(path, shards, scratch)
    if path.is_dir():
        return load_folder(path, group_by_folder=group_by_folder)
    load = parquet.load_path_table if path.suffix.lower() in parquet.SUFFIXES else load_text_table
    return load(path, root or path.parent.resolve())


def _report_similar_labels(dataset: Dataset) -> None:
    spellings = defaultdict(list)
    for label in sorted({label for photo in dataset.photos for label in photo.labels or ()}):
        spellings[" ".join(label.casefold().split())].append(repr(label))
    if similar := [" and ".join(labels) for labels in spellings.values() if len(labels) > 1]:
        note(
            f"These labels differ only in case or spaces, and are separate classes: {some(similar)}"
        )
