"""Tell masks from photos, and pair them up.

Files that are named alike form a family, and a few of each family are opened to see whether they
are masks. So a class called `with_mask` stays a class. A twin folder is one such as `masks`, which
mirrors the photos' folder.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.datasets.files import is_junk, is_photo_name, walk
from stages.data.datasets.masks import looks_like_mask, read_mask
from stages.data.datasets.model import Mask, Split
from stages.data.datasets.names import says_photos, split_in, words

SURE_WORDS = ("mask", "masks", "groundtruth", "truth", "segmentation", "segmentations")
WORDS = (*SURE_WORDS, "seg", "gt", "label", "labels", "lab", "anno", "annotation", "annotations")
AFFIX = "|".join(("ground[ _-]?truth", *WORDS, "lesion"))
SUFFIXED = re.compile(rf"(?P<stem>.+?)[ _.-](?P<word>{AFFIX})([ _-]?\d+)?", re.IGNORECASE)
PREFIXED = re.compile(rf"(?P<word>{AFFIX})[ _-](?P<stem>.+)", re.IGNORECASE)
# Of two files that differ only in extension, the one whose extension comes first may be the mask.
EXTENSIONS = ("png", "gif", "bmp", "tif", "tiff")
N_SAMPLED = 7

Folders = tuple[str, ...]


class _File(NamedTuple):
    path: str
    folders: Folders  # From the folder above the data set's, where a twin folder may lie.
    stem: str  # Without any word that marks a mask.
    extension: str
    word: str  # That word.
    twin: int | None  # The place in `folders` of one that is named for masks.


@dataclass(frozen=True)
class MaskFiles:
    of: dict[str, Mask]  # By the photo's path.
    files: set[str]  # Every mask, with or without a photo.
    orphans: list[str]

    def report(self) -> None:
        if self.of:
            photo, mask = next(iter(self.of.items()))
            note(f"Found masks for {len(self.of):,} photo(s), such as {mask.file} for {photo}.")
        if self.orphans:
            note(f"Leaving out {len(self.orphans):,} mask(s) of no photo: {some(self.orphans)}")


def find_masks(root: Path, pictures: Sequence[str]) -> MaskFiles:
    """The masks among the pictures below `root`, and in twin folders beside it."""
    files = [_parse(root.name, path) for path in (*pictures, *_in_twins_beside(root))]
    masks = [file for family in _mask_families(root, files) for file in family]
    paths = {mask.path for mask in masks}
    photos = _Photos([f for f in files if f.path not in paths and _is_inside(f.path)], masks)
    paired: defaultdict[str, list[Path]] = defaultdict(list)
    orphans = []
    for mask in sorted(masks):
        if photo := photos.owner(mask):
            paired[photo].append(root / mask.path)
        elif _is_inside(mask.path):
            orphans.append(mask.path)
    of = {photo: Mask(first, read_mask, tuple(more)) for photo, (first, *more) in paired.items()}
    return MaskFiles(of, paths, orphans)


def pictures_near(root: Path, photos: Sequence[str]) -> list[str]:
    """The pictures in the photos' top folders and in mask folders. `root` may hold much else."""
    tops = {path.partition("/")[0] for path in photos}
    found = []
    for entry in _entries(root):
        if not entry.is_dir():
            found.append(entry.name)
        elif entry.name in tops or _is_mask_folder(entry.name):
            found += [f"{entry.name}/{path}" for path in walk(entry)]
    return sorted({*filter(is_photo_name, found), *filter(_is_inside, photos)})


def _in_twins_beside(root: Path) -> Iterator[str]:
    """The pictures of `../masks`, if the data set is a folder such as `images` or `test`."""
    if says_photos(root.name) or split_in(root.name):
        for twin in _entries(root.parent):
            if twin != root and _is_mask_folder(twin.name) and twin.is_dir():
                yield from (f"../{twin.name}/{path}" for path in walk(twin) if is_photo_name(path))


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.glob("*") if not is_junk(entry.name))


def _is_inside(path: str) -> bool:
    return not path.startswith("../")


def _is_mask_folder(name: str) -> bool:
    return any(word in WORDS for word in words(name))


def _parse(root_name: str, path: str) -> _File:
    folder, _, name = path.rpartition("/")
    stem, _, extension = name.rpartition(".") if is_photo_name(name) else (name, "", "")
    folders, twin = _parse_folder(root_name, folder)
    marked = SUFFIXED.fullmatch(stem) or PREFIXED.fullmatch(stem)
    stem, word = (marked["stem"], marked["word"].lower()) if marked else (stem, "")
    return _File(path, folders, stem, extension.lower(), word, twin)


@cache
def _parse_folder(root_name: str, folder: str) -> tuple[Folders, int | None]:
    parts = folder.split("/") if folder else []
    folders, first = (parts[1:], 0) if parts[:1] == [".."] else ([root_name, *parts], 1)
    twins = [n for n in range(first, len(folders)) if _is_mask_folder(folders[n])]
    return tuple(folders), twins[-1] if twins else None


def _mask_families(root: Path, files: list[_File]) -> Iterator[list[_File]]:
    families: defaultdict[tuple[str, str, str], list[_File]] = defaultdict(list)
    namesakes = defaultdict(list)
    for file in files:
        if file.word or file.twin is not None:
            folder = "" if file.twin is None else file.folders[file.twin]
            families[folder, file.word, file.extension].append(file)
        else:
            namesakes[file.folders, file.stem].append(file)
    photos = []
    for same in namesakes.values():
        photo, *others = sorted(same, key=_extension_rank)
        photos.append(photo)
        for file in others:
            if file.extension in EXTENSIONS:
                families["", "", file.extension].append(file)

    for (folder, word, _), family in families.items():
        is_sure = any(word in SURE_WORDS for word in words(f"{folder} {word}"))
        n_beside = sum((file.folders, file.stem) in namesakes for file in family)
        if is_sure and word and n_beside * 2 > len(family):
            yield family
        elif _look_like_masks(root, family):
            # In a set of line drawings, the photos are shapes on black too.
            if is_sure or not _look_like_masks(root, photos or _without(files, family)):
                yield family
        elif is_sure and (inside := [file.path for file in family if _is_inside(file.path)]):
            note(f"These are named like masks, but are not shapes on black: {some(inside, 3)}")


def _without(files: list[_File], family: list[_File]) -> list[_File]:
    return sorted(set(files) - set(family)) or files


def _extension_rank(file: _File) -> int:
    return -EXTENSIONS.index(file.extension) if file.extension in EXTENSIONS else -len(EXTENSIONS)


def _look_like_masks(root: Path, files: list[_File]) -> bool:
    sample = files[:: max(len(files) // N_SAMPLED, 1)][:N_SAMPLED]
    return sum(looks_like_mask(root / file.path) for file in sample) * 2 > len(sample)


class _Photos:
    """The photos, indexed by where their masks could lie."""

    def __init__(self, photos: list[_File], masks: list[_File]) -> None:
        self._beside = defaultdict(list)
        self._twinned = defaultdict(list)
        self._below = defaultdict(list)
        places = {_twin_place(mask) for mask in masks}
        for photo in photos if masks else ():
            folders, stem = photo.folders, _whole_stem(photo)
            self._beside[folders, stem].append(photo)
            for n in places:
                self._below[folders[:n], stem].append(photo)
                for rest in {folders[n:], folders[n + 1 :]}:
                    self._twinned[folders[:n], rest, stem].append(photo)

    def owner(self, mask: _File) -> str | None:
        """The photo beside the mask, in the same place in a twin folder, or below a flat one."""
        n = _twin_place(mask)
        above, twin, rest = mask.folders[:n], mask.folders[n], mask.folders[n + 1 :]
        for stem in (mask.stem, _whole_stem(mask)):
            if found := (
                self._beside.get((mask.folders, stem))
                or self._twinned.get((above, rest, stem))
                or (not rest and self._below.get((above, stem)))
            ):
                return _only(mask, found, split_in(twin))
        return None


def _twin_place(mask: _File) -> int:
    return len(mask.folders) - 1 if mask.twin is None else mask.twin


def _whole_stem(file: _File) -> str:
    if not file.word:
        return file.stem
    name = file.path.rpartition("/")[2]
    return name.rpartition(".")[0] if file.extension else name


def _only(mask: _File, found: list[_File], split: Split | None) -> str | None:
    """A mask in `train_masks` is not of a photo in `test`."""
    photos = [f.path for f in found if not split or split_in("/".join(f.folders)) in (split, None)]
    if len(photos) > 1:
        raise PipelineError(
            f"The mask {mask.path} could belong to any of {some(photos)}. Give the masks the same "
            "subfolders as the photos, or name them in a table's mask column."
        )
    return photos[0] if photos else None
