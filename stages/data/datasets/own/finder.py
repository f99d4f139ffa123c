"""Find the files that a label file names, which it may do without their folder or extension."""

# ruff: noqa: PTH113, PTH117 - this runs for every photo, so it avoids making Path objects.

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from cache.errors import PipelineError
from stages.console import some
from stages.data.datasets.files import is_photo_name, walk
from stages.data.datasets.names import split_in
from stages.data.datasets.own.mask_files import MaskFiles, find_masks, pictures_near


class Finder:
    """Turns names into paths relative to `root`."""

    def __init__(
        self, root: Path, files: Callable[[], Iterable[str]] | None = None, beside: bool = False
    ) -> None:
        """`files` lists those to search, by default the photos below `root`. With `beside`, names
        start from their label file's folder, not from `root`."""
        self.root = root
        self._files = files or self._photos
        self._masks: MaskFiles | None = None
        self._beside = beside

    def find(self, names: Sequence[str], label_file: Path) -> list[str]:
        """Each name's path, or the name itself if it has none, for the catalogue to report."""
        origin = self._origin(label_file)
        base = posixpath.dirname(origin) if self._beside else ""
        paths = [self._as_written(name, base) for name in names]
        is_there = list(map(self.has, paths))
        # Search other folders only if most of the names are not found as written.
        anywhere = sum(is_there) * 2 < len(paths)
        return [
            path if there else self._look_again(name, path, origin, anywhere) or path
            for name, path, there in zip(names, paths, is_there, strict=True)
        ]

    def has(self, path: str) -> bool:
        return os.path.isfile(f"{self.root}/{path}")

    def search(self, name: str, origin: str) -> str | None:
        """The file that a name stands for. Of several, it is the nearest to the label file."""
        key = _key(name)
        beside = self._by_path.get(_key(posixpath.join(posixpath.dirname(origin), name)))
        # A name may lack the path's first folders, or have those of another machine.
        longer = (self._by_path[tail] for tail in _tails(key) if tail in self._by_path)
        found = beside or self._by_tail.get(key) or next(longer, [])
        return _nearest(name, _with_suffix_of(name, found), origin)

    def _origin(self, label_file: Path) -> str:
        inside = label_file.is_relative_to(self.root)
        return label_file.relative_to(self.root).as_posix() if inside else label_file.name

    def excluding(self, photos: Sequence[str]) -> "Finder":
        """A finder of the pictures that are not these photos."""
        return Finder(self.root, lambda: sorted({*_pictures(self.root)} - {*photos}), self._beside)

    def mask_files(self, photos: Sequence[str]) -> MaskFiles:
        """The masks that lie near these photos. A search for the photos has found them already."""
        return self._masks or find_masks(self.root, pictures_near(self.root, photos))

    def _photos(self) -> list[str]:
        pictures = _pictures(self.root)
        self._masks = find_masks(self.root, pictures)
        return [path for path in pictures if path not in self._masks.files]

    def _look_again(self, name: str, path: str, origin: str, anywhere: bool) -> str | None:
        if anywhere:
            return self.search(name, origin)
        if is_photo_name(name) and not self._beside:
            return None  # One missing photo is not worth listing a folder of unknown size.
        return _nearest(name, _with_suffix_of(name, self._by_path.get(_key(path), [])), origin)

    def _as_written(self, name: str, base: str) -> str:
        name = name.replace("\\", "/")
        if os.path.isabs(name):
            return os.path.relpath(name, self.root).replace(os.sep, "/")
        return posixpath.normpath(posixpath.join(base, name))

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self._files():
            index[_key(path)].append(path)
        return dict(index)

    @cached_property
    def _by_tail(self) -> dict[str, list[str]]:
        index: defaultdict[str, list[str]] = defaultdict(list)
        for key, paths in self._by_path.items():
            for tail in _tails(key):
                index[tail] += paths
        return dict(index)


def _pictures(root: Path) -> list[str]:
    """The files named as photos, and those with no extension, which DICOM files often lack."""
    return [
        path
        for path in walk(root)
        if is_photo_name(path) or not posixpath.splitext(path)[1][1:2].isalpha()
    ]


def _key(name: str) -> str:
    """A path without what spreadsheets and other systems lose: case, extension, leading zeros."""
    name = posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/")).casefold()
    folder, slash, stem = (name.rpartition(".")[0] if is_photo_name(name) else name).rpartition("/")
    return folder + slash + (stem.lstrip("0") or "0" if stem.isdigit() else stem)


def _tails(path: str) -> Iterator[str]:
    """`a/b/c`, `b/c` and `c`."""
    while path:
        yield path
        path = path.partition("/")[2]


def _with_suffix_of(name: str, paths: list[str]) -> list[str]:
    """The paths with the name's extension, if it has one that any of them share."""
    if len(paths) < 2:
        return paths
    suffix = posixpath.splitext(name)[1].lower()
    return [path for path in paths if path.lower().endswith(suffix)] or paths


def _nearest(name: str, paths: list[str], origin: str) -> str | None:
    if len(paths) < 2:
        return paths[0] if paths else None
    split, folders = split_in(origin), origin.split("/")[:-1]

    def nearness(path: str) -> tuple[bool, int, bool]:
        folder, _, file = path.rpartition("/")
        return (
            split is not None and split_in(folder) == split,
            len(set(folders) & set(folder.split("/"))),
            posixpath.basename(name) in (file, posixpath.splitext(file)[0]),
        )

    best = max(map(nearness, paths))
    if len(nearest := [path for path in paths if nearness(path) == best]) > 1:
        raise PipelineError(
            f"{origin} names {name}, which could be any of {some(nearest)}. Give the right folder "
            "as --root, or write the folder and extension into the name."
        )
    return nearest[0]
