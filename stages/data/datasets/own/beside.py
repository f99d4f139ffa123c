"""Label the photos in a folder: by their own folders, or by label files that lie among them."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.datasets.files import note_others
from stages.data.datasets.model import Photo, ReadOptions
from stages.data.datasets.names import split_in, words
from stages.data.datasets.own import voc
from stages.data.datasets.own.entries import Entry, NoLabels, merge, refuse
from stages.data.datasets.own.finder import Finder
from stages.data.datasets.own.folders import read_folders
from stages.data.datasets.own.label_files import is_coco, read_label_file

# Hugging Face's names and Roboflow's.
STANDARD_TABLES = (
    *("metadata.csv", "metadata.jsonl", "metadata.parquet"),
    *("_classes.csv", "_annotations.csv"),
)
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".ndjson", ".parquet")
MAX_OTHER_TABLES = 20  # More than this are data about single photos, not lists of labels.
MIN_AGREEMENT = 0.9


@dataclass
class _LabelFiles:
    photos: dict[str, list[Photo]] = field(default_factory=dict)  # By the file that labels them.
    faults: dict[str, PipelineError] = field(default_factory=dict)  # Why others gave none.
    is_standard: bool = True  # Whether their format says that they hold the folder's labels.


def label_photos(
    root: Path, paths: Sequence[str], others: Sequence[str], options: ReadOptions
) -> list[Photo]:
    """`paths` are the folder's photos, and `others` its files that are not pictures."""
    if not paths:
        holds = f", only {some(others)}" if others else ""
        raise PipelineError(f"{root} has no photos{holds}. Pass the folder that holds them.")
    files = _read_label_files(root, paths, others, options)
    try:
        by_folder, notes = read_folders(root, paths, options.group_by_folder)
    except NoLabels:
        if files.photos or files.faults:
            return _by_files(root, paths, files)
        raise
    if options.table_flags and (files.photos or files.faults):
        return _by_files(root, paths, files)
    options.refuse_table_flags(f"{root} holds none")

    listed = {photo.path: photo for photos in files.photos.values() for photo in photos}
    if listed and (_n_classes(by_folder) < 2 or not _agree(by_folder, listed)):
        if files.is_standard or _n_classes(by_folder) < 2:
            return _by_files(root, paths, files)
        raise PipelineError(
            f"The folders in {root} give one set of classes, and {some(files.photos)} another. "
            "Pass the table as --dataset to use it, or move it away to use the folders."
        )
    if listed:
        notes.append(
            f"The classes are the folders' names. Only boxes, masks and groups are taken from "
            f"{some(files.photos, 3)}."
        )
    notes += [f"Not reading {name}. {fault}" for name, fault in files.faults.items()]
    for message in notes:
        note(message)
    note_others(root, [f for f in others if f not in files.photos and f not in files.faults])
    return [_enriched(photo, listed.get(photo.path)) for photo in by_folder]


def _read_label_files(
    root: Path, paths: Sequence[str], others: Sequence[str], options: ReadOptions
) -> _LabelFiles:
    """Read the first of these kinds that gives labels: standard tables, COCO, VOC, other tables."""
    finder = Finder(root, lambda: paths, beside=True)
    present = set(paths)
    files = _LabelFiles()

    def read(names: Sequence[str], forgiven: type[PipelineError]) -> bool:
        for name in names:
            try:
                photos = read_label_file(root / name, finder, options)
            except forgiven as fault:
                files.faults[name] = fault
            else:
                if any(photo.path in present for photo in photos):
                    files.photos[name] = photos
                else:
                    files.faults[name] = NoLabels(f"{root / name} names no photo in {root}.")
        return bool(files.photos)

    standard = [name for name in others if posixpath.basename(name).lower() in STANDARD_TABLES]
    if read(standard, NoLabels) or read([f for f in others if is_coco(root, f)], NoLabels):
        return files
    if not options.table_flags and (by_file := voc.read_voc(root, others, finder)):
        return _LabelFiles(by_file, files.faults)
    tables = [name for name in others if name.lower().endswith(TABLE_SUFFIXES)]
    tables = [name for name in tables if name not in standard and "submission" not in words(name)]
    if len(tables) <= MAX_OTHER_TABLES:
        read(tables, PipelineError)
    return replace(files, is_standard=False)


def _by_files(root: Path, paths: Sequence[str], files: _LabelFiles) -> list[Photo]:
    faults = list(files.faults.values())
    if not files.photos and len(faults) == 1:
        raise faults[0]
    if not files.photos:
        reasons = "".join(f"\n  {fault}" for fault in faults)
        raise PipelineError(
            f"Found no labels in {root}. Pass the right file as --dataset.{reasons}"
        )
    for name, fault in files.faults.items():
        # A competition's test table has no labels. Any other fault would lose labels.
        if not isinstance(fault, NoLabels) or split_in(name) == "train":
            raise fault
        note(f"Not reading {name}. {fault}")

    note(f"Reading the labels from {some(files.photos, 3)}.")
    entries = [Entry(name, photo) for name, photos in files.photos.items() for photo in photos]
    cure = "Pass the right label file as --dataset, or move the others away."
    photos = merge(root, _with_splits(root, entries), cure)
    listed = {photo.path for photo in photos}
    return photos + [Photo(path, None) for path in paths if path not in listed]


def _with_splits(root: Path, entries: list[Entry]) -> list[Entry]:
    """Splits come from the entries, or else the label files' paths, or else the photos' folders."""
    by_file = [p.split or split_in(_without_photo_name(where)) for where, p in entries]
    by_folder = [split_in(posixpath.dirname(photo.path)) for _, photo in entries]
    splits = by_file if any(by_file) or not all(by_folder) else by_folder
    if {"val", "test"} & set(splits):
        unsplit = {
            where: None
            for (where, photo), split in zip(entries, splits, strict=True)
            if not split and photo.labels is not None
        }
        cure = "Put train, val or test in their names, or move them away."
        refuse(root, "label files of no split, beside some that have one", unsplit, cure)
    return [
        Entry(where, replace(photo, split=split))
        for (where, photo), split in zip(entries, splits, strict=True)
    ]


def _without_photo_name(label_file: str) -> str:
    """Drop a VOC file's name: it is its photo's, and `train_01.xml` need not mean the split."""
    return posixpath.dirname(label_file) if voc.is_xml(label_file) else label_file


def _n_classes(photos: list[Photo]) -> int:
    return len({photo.labels for photo in photos} - {None})


def _agree(by_folder: list[Photo], listed: dict[str, Photo]) -> bool:
    """Whether label files sort the photos as the folders do, under whatever names."""
    counts: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    n_shared = 0
    for photo in by_folder:
        if photo.labels and (entry := listed.get(photo.path)) and entry.labels:
            counts[photo.labels].update(entry.labels)
            n_shared += 1
    if len(set().union(*counts.values())) < 2:
        return True  # The files mark where something is, and the folders say what.
    commonest = dict(count.most_common(1)[0] for count in counts.values())
    return len(commonest) == len(counts) and sum(commonest.values()) >= MIN_AGREEMENT * n_shared


def _enriched(photo: Photo, entry: Photo | None) -> Photo:
    if entry is None:
        return photo
    return replace(photo, group=photo.group or entry.group, annotations=entry.annotations)
