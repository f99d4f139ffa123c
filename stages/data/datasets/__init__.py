"""From what the user passes to `--dataset` to a list of labelled photos."""

import re
import unicodedata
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
    partimagenet,
    pets,
)
from stages.data.datasets.model import Dataset, Photo, ReadOptions
from stages.data.datasets.own import load_own
from stages.data.datasets.published import Published

__all__ = ["NAMED", "Dataset", "Photo", "ReadOptions", "load_dataset"]

# Each takes `--root`, if it was given, and the scratch folder.
NAMED: dict[str, Callable[[Path | None, Path], Dataset]] = {
    "demo": demo.Demo(),
    "demo-defects": demo.Defects(),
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


def load_dataset(source: str, root: Path | None, scratch: Path, options: ReadOptions) -> Dataset:
    """Load a named data set, a folder or a label file. Photos that we make go under `scratch`."""
    root = root and root.expanduser().resolve()
    if source in NAMED:
        dataset = _load_named(source, root, scratch.resolve(), options)
    else:
        dataset = load_own(_existing(source), root, scratch.resolve(), options)
    if options.group_by_folder and not any(photo.group for photo in dataset.photos):
        raise PipelineError(
            f"--group-by-folder needs a folder laid out as CLASS/GROUP/PHOTO, and {source} is "
            "not. Leave the flag out; a table names its groups with --group-column."
        )
    _report_similar_labels(dataset)
    return dataset


def _load_named(name: str, root: Path | None, scratch: Path, options: ReadOptions) -> Dataset:
    if isinstance(NAMED[name], Published) and root is None and Path(name).is_dir():
        raise PipelineError(
            f"{name} is both a folder here and a published data set. Write --dataset ./{name} "
            "for your own photos, or give the published set's folder as --root."
        )
    options.refuse_table_flags(f"{name} is a named data set")
    return NAMED[name](root, scratch)


def _existing(source: str) -> Path:
    path = Path(source).expanduser().absolute()
    if source and path.exists():
        return path
    if re.fullmatch(r"[\w-]*", source):
        raise PipelineError(
            f"--dataset {source} was not found: it is not a folder in {Path.cwd()}, nor a data "
            f"set's name. The names are {', '.join(NAMED)}."
        )
    raise PipelineError(f"--dataset {source} was not found at {path}. Check the path.")


def _report_similar_labels(dataset: Dataset) -> None:
    spellings = defaultdict(list)
    for label in sorted({label for photo in dataset.photos for label in photo.labels or ()}):
        spellings[
            " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        ].append(repr(label))
    if similar := [" and ".join(labels) for labels in spellings.values() if len(labels) > 1]:
        note(f"These labels are spelt almost alike, but are separate classes: {some(similar)}")
