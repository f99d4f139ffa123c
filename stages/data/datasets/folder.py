"""A user's folder: `[SPLIT/]CLASS/[GROUP/].../PHOTO`."""

import unicodedata
from pathlib import Path

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.datasets.files import photos_in
from stages.data.datasets.model import Dataset, Photo
from stages.data.datasets.names import safe_name, split_named

LAYOUT = "Put each photo in a folder named after its class: CLASS/PHOTO or SPLIT/CLASS/PHOTO."


def load_folder(root: Path, *, group_by_folder: bool) -> Dataset:
    paths = photos_in(root)
    has_splits = _has_splits(root, paths)
    photos, loose = [], []
    for path in paths:
        # macOS and Linux spell accents differently; a class is the same in both.
        folders = unicodedata.normalize("NFC", path).split("/")[:-1]
        split = split_named(folders.pop(0)) if has_splits and folders else None
        if folders:
            group = folders[1] if group_by_folder and len(folders) > 1 else None
            photos.append(Photo(path, (folders[0],), split, group))
        else:
            loose.append(path)
    if not photos:
        raise PipelineError(f"{root} has no class folders with photos in them. {LAYOUT}")
    if loose:
        note(f"Leaving out {len(loose):,} photo(s) that are in no class folder: {some(loose)}")
    if len({photo.label for photo in photos}) == 1 and _nested(paths) and not has_splits:
        raise PipelineError(
            f"{root} has only one class folder, {photos[0].label}, which holds more folders. If "
            f"those are the classes or splits, pass --dataset {root / str(photos[0].label)}."
        )
    return Dataset(safe_name(root.name), root, photos, framing="whole")


def _has_splits(root: Path, paths: list[str]) -> bool:
    """Whether the top folders are splits. Beside `car` and `bus`, `train` is a class."""
    tops = {path.partition("/")[0] for path in paths if "/" in path}
    splits = {top for top in tops if split_named(top)}
    nested = _nested(paths)
    if splits == tops:
        return bool(nested)
    others = some(sorted(tops - splits))
    if len(splits & nested) > 1:
        raise PipelineError(
            f"{root} holds the split folders {some(sorted(splits))}, but also "
            f"{others}. Move those into a split folder, or out of the way."
        )
    if unsure := sorted(splits & nested):
        note(f"Taking {unsure[0]} for a class, not a split, as it is beside {others}.")
    return False


def _nested(paths: list[str]) -> set[str]:
    """The top folders that have photos in folders of their own."""
    return {path.partition("/")[0] for path in paths if path.count("/") > 1}
