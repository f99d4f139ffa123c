"""Labels from the names of folders: `[SPLIT/]CLASS/[GROUP/].../PHOTO`."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cache.errors import PipelineError
from stages.console import some
from stages.data.datasets.model import Photo, Split
from stages.data.datasets.names import PHOTO_WORDS, says_photos, split_in, split_named, words
from stages.data.datasets.own.entries import UNLABELLED_NAMES, NoLabels

LAYOUT = (
    "Put each photo in a folder named after its class, as CLASS/PHOTO or SPLIT/CLASS/PHOTO, or "
    "give the labels in a table, a COCO file or Pascal VOC files."
)
TO_PREDICT = {"pred", "predict", "prediction", *UNLABELLED_NAMES}

# For each folder that holds photos, the parts of its path that are yet to be given a meaning.
Layout = dict[str, list[str]]


def read_folders(
    root: Path, paths: Sequence[str], group_by_folder: bool
) -> tuple[list[Photo], list[str]]:
    """The photos, and the notes to print if their folders are what labels them."""
    folders = [path.rpartition("/")[0] for path in paths]
    layout = {f: unicodedata.normalize("NFC", f).split("/") for f in dict.fromkeys(folders) if f}
    notes: list[str] = []
    unlabelled = _take_unlabelled(layout)
    splits = _take_splits(root, layout, group_by_folder, notes)
    _check_classes(root, layout, splits)

    photos, loose = [], []
    for path, folder in zip(paths, folders, strict=True):
        if parts := layout.get(folder):
            group = parts[1] if group_by_folder and len(parts) > 1 else None
            photos.append(Photo(path, (parts[0],), splits.get(folder), group))
        elif folder in splits or folder in unlabelled:
            photos.append(Photo(path, None))
        else:
            loose.append(path)
    if loose:
        notes.append(f"Leaving out {len(loose):,} photo(s) in no class folder: {some(loose)}")
    return photos, notes + _doubts(root, layout, splits, group_by_folder)


def _tops(layout: Layout) -> dict[str, set[str]]:
    """Each top folder, with the folders of photos in it."""
    tops = defaultdict(set)
    for parts in filter(None, layout.values()):
        tops[parts[0]].update(parts[1:2])
    return dict(sorted(tops.items()))


def _take_unlabelled(layout: Layout) -> set[str]:
    has_splits = len(set(map(split_in, _tops(layout))) - {None}) > 1
    taken = {
        folder
        for folder, parts in layout.items()
        if any(part.lower() in UNLABELLED_NAMES for part in parts[: 1 + bool(split_in(parts[0]))])
        or (has_splits and TO_PREDICT.intersection(words(parts[0])))
    }
    for folder in taken:
        del layout[folder]
    return taken


def _take_splits(root: Path, layout: Layout, grouped: bool, notes: list[str]) -> dict[str, Split]:
    """Each folder's split. What is left of the layout starts with the classes."""
    while len(tops := _tops(layout)) == 1:
        ((top, inside),) = tops.items()
        if not inside or split_named(top) or not (says_photos(top) or _are_splits(inside)):
            break
        _drop_top(layout)

    if _are_splits(set(tops)):
        depth = 0
    elif tops and all(len(parts) > 1 for parts in layout.values() if parts) and _in_splits(tops):
        depth = 1
        if any(len(parts) > 2 for parts in layout.values()) and not grouped:
            raise PipelineError(
                f"{root} holds several data sets, each with its own splits: {some(tops)}. "
                f"Pass one of them, such as --dataset {root / next(iter(tops))}."
            )
    else:
        notes += _check_stray_splits(root, tops, grouped)
        return {}

    splits = {}
    for folder, parts in layout.items():
        if parts and (split := split_in(name := parts.pop(depth))):
            splits[folder] = split
            if parts[:1] == [name] and not (split_named(name) and len(tops.get(name, ())) > 1):
                del parts[0]  # An archive was unpacked into a folder of its own name.
    tops = _tops(layout)
    is_foreign = set(splits.values()) == {"test"} and not any(tops.values())
    if len(tops) == 1 and says_photos(*tops) and not is_foreign:
        _drop_top(layout)
    return splits


def _drop_top(layout: Layout) -> None:
    for parts in layout.values():
        del parts[:1]


def _are_splits(names: set[str]) -> bool:
    """`seg_train` and `seg_test` are splits. `steam_train` and `toy_train` are classes."""
    splits = set(map(split_in, names))
    return bool(names) and None not in splits and (len(splits) > 1 or all(map(split_named, names)))


def _in_splits(tops: dict[str, set[str]]) -> bool:
    inside = set().union(*tops.values())
    return len(inside) > 1 and _are_splits(inside)


def _check_stray_splits(root: Path, tops: dict[str, set[str]], grouped: bool) -> list[str]:
    """Beside `car` and `bus`, `train` is a class. Beside `test`, it is a split."""
    named = [top for top in tops if split_in(top)]
    others = [top for top in tops if top not in named]
    exact = [top for top in named if split_named(top)]
    nested = [top for top in named if tops[top]]
    has_twin = not grouped and any(
        len(tops[top] & tops[other]) > 1 for top in exact for other in others
    )
    if has_twin or any(len(set(map(split_in, kind))) > 1 for kind in (exact, nested)):
        raise NoLabels(
            f"{root} holds the split folder(s) {some(named)}, but also {some(others)}. Name those "
            "train, val or test, move them into a split folder, or move them out of the way."
        )
    unsure = [top for top in exact if tops[top]]
    return [
        f"Taking {top} for a class, not a split, as it is beside {some(others)}." for top in unsure
    ]


def _check_classes(root: Path, layout: Layout, splits: dict[str, Split]) -> None:
    classes = _tops(layout)
    if splits and not classes:
        names = sorted(splits)
        raise NoLabels(
            f"{root} holds splits, {some(names)}, but no labels for their photos. {LAYOUT}"
        )
    # Large sets come in numbered parts, such as images_001 and images_002.
    spellings = set(map(words, classes))
    are_parts = len(spellings) == 1 < len(classes) and PHOTO_WORDS.intersection(*spellings)
    if not classes or are_parts or (not splits and len(classes) == 1 and says_photos(*classes)):
        raise NoLabels(f"{root} has no class folders with photos in them. {LAYOUT}")
    if len(classes) == 1 and not splits and any(classes.values()):
        folder, parts = next(item for item in layout.items() if item[1])
        only = root.joinpath(*folder.split("/")[: folder.count("/") + 2 - len(parts)])
        raise NoLabels(
            f"{root} has only one class folder, {only.name}, which holds more folders. If those "
            f"are the classes or splits, pass --dataset {only}."
        )


def _doubts(root: Path, layout: Layout, splits: dict[str, Split], grouped: bool) -> list[str]:
    """Notes on layouts that we can read, but whose owner may have meant something else."""
    classes = _tops(layout)
    trained = {layout[f][0] for f, split in splits.items() if split == "train" and layout[f]}
    tested = [f for f, split in splits.items() if split != "train" and layout[f]]
    if len(trained) == 1 < len(classes) and tested:
        return [
            f"The training photos are all {trained.pop()}, as in a set for anomaly detection. To "
            f"learn the other classes too, pass --dataset {(root / tested[0]).parent}."
        ]
    if len(classes) > 1 and not grouped and len(shared := set.intersection(*classes.values())) > 1:
        return [
            f"Taking {some(classes)} for the classes, though each holds {some(sorted(shared))}. If "
            "those are groups, pass --group-by-folder. If they are the classes, move them up."
        ]
    return []
