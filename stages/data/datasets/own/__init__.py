"""Users' own data sets: a folder, or one label file."""

from dataclasses import replace
from pathlib import Path

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.datasets.files import is_photo, walk
from stages.data.datasets.model import Annotations, Dataset, Photo, ReadOptions
from stages.data.datasets.names import safe_name
from stages.data.datasets.own import shards
from stages.data.datasets.own.beside import label_photos
from stages.data.datasets.own.finder import Finder
from stages.data.datasets.own.label_files import read_label_file
from stages.data.datasets.own.mask_files import MaskFiles, find_masks
from stages.data.datasets.own.tables.parquet import is_parquet

NOTHING = "nothing"


def load_own(source: Path, root: Path | None, scratch: Path, options: ReadOptions) -> Dataset:
    if not source.is_dir():
        return _load_file(source, root or source.parent.resolve(), scratch, options)
    if root is not None:
        raise PipelineError(
            f"--root is for named data sets and label files, and {source} is a folder. Pass the "
            "folder that holds both the photos and their labels as --dataset, without --root."
        )
    return _load_folder(source.resolve(), scratch, options)


def _load_file(file: Path, root: Path, scratch: Path, options: ReadOptions) -> Dataset:
    if not root.is_dir():
        raise PipelineError(f"--root {root} was not found, or is not a folder. Check the path.")
    if is_parquet(file.name) and shards.holds_photos(file, root, options):
        return _dataset(file.stem, *shards.unpack(file, [file], scratch, options))
    finder = Finder(root)
    photos = read_label_file(file, finder, options)
    if not any(photo.annotations and photo.annotations.mask for photo in photos):
        photos = _with_masks(photos, finder.mask_files([photo.path for photo in photos]))
    return _dataset(file.stem, root, photos)


def _load_folder(root: Path, scratch: Path, options: ReadOptions) -> Dataset:
    pictures: list[str] = []
    others: list[str] = []
    for path in walk(root):
        (pictures if is_photo(root, path) else others).append(path)
    stored = [f for f in others if is_parquet(f) and shards.holds_photos(root / f, root, options)]
    if shards.are_the_data(root, stored, pictures):
        files = [root / name for name in stored]
        return _dataset(root.stem, *shards.unpack(root, files, scratch, options))
    others = [path for path in others if path not in stored]
    masks = find_masks(root, pictures)
    paths = [path for path in pictures if path not in masks.files]
    return _dataset(root.name, root, _with_masks(label_photos(root, paths, others, options), masks))


def _with_masks(photos: list[Photo], masks: MaskFiles) -> list[Photo]:
    """Give each photo its mask file, unless its label file gave it a mask."""

    def with_mask(photo: Photo) -> Photo:
        truth = photo.annotations or Annotations()
        if truth.mask or photo.path not in masks.of:
            return photo
        return replace(photo, annotations=Annotations(truth.boxes, mask=masks.of[photo.path]))

    masks.report()
    if listed := [photo.path for photo in photos if photo.path in masks.files]:
        note(f"These are listed as photos, but look like masks: {some(listed)}")
    return list(map(with_mask, photos))


def _dataset(name: str, root: Path, photos: list[Photo]) -> Dataset:
    # A split of only unlabelled photos, as competitions publish, must not pass for a test split.
    photos = [replace(photo, split=None) if photo.labels is None else photo for photo in photos]
    dataset = Dataset(safe_name(name), root, photos, framing="whole")
    n_empty = sum(photo.labels == () for photo in photos)
    if dataset.several_labels or not n_empty:
        return dataset
    note(f"{n_empty:,} photo(s) are marked as having none of the labels. Their class is {NOTHING}.")
    photos = [replace(p, labels=(NOTHING,)) if p.labels == () else p for p in photos]
    return replace(dataset, photos=photos)
