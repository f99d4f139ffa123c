"""Find the photos in a folder."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from cache.errors import PipelineError
from stages.console import note, some
from stages.images.decode import has_photo_content

JUNK = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "dicomdir"}
PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".webp"),
    *(".bmp", ".tif", ".tiff", ".heic", ".heif", ".dcm", ".dicom"),
)
# These would decode as TIFF, but only to the small preview inside them.
RAW_SUFFIXES = (".arw", ".cr2", ".dng", ".nef", ".pef")
# Some data sets have one of these for every photo, so they are not opened to find out.
TEXT_SUFFIXES = (".csv", ".json", ".txt", ".xml")


def is_junk(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that operating systems leave behind."""
    return name.startswith(".") or name.lower() in JUNK


def walk(folder: Path) -> list[str]:
    """Every file below a folder but junk, as sorted relative paths. Links are followed."""

    def visit(path: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
        if (real := os.path.realpath(path)) in above:
            return
        with os.scandir(path) as scan:
            entries = [entry for entry in scan if not is_junk(entry.name)]
        for entry in entries:
            if entry.is_dir():
                yield from visit(entry.path, f"{prefix}{entry.name}/", above | {real})
            else:
                yield prefix + entry.name

    try:
        return sorted(visit(str(folder), "", frozenset()))
    except OSError as error:
        raise PipelineError(
            f"Cannot list {error.filename}: {error.strerror}. Check its path and permissions."
        ) from error


def is_photo_name(name: str) -> bool:
    return name.lower().endswith(PHOTO_SUFFIXES)


def is_photo(folder: Path, path: str) -> bool:
    """Whether a file is named as a photo, or decodes as one."""
    if is_photo_name(path):
        return True
    is_other = path.lower().endswith(RAW_SUFFIXES + TEXT_SUFFIXES)
    return not is_other and (folder / path).is_file() and has_photo_content(folder / path)


def note_others(folder: Path, others: Collection[str]) -> None:
    if others:
        note(f"Leaving out {len(others):,} file(s) in {folder} that are not photos: {some(others)}")


def photos_in(folder: Path) -> list[str]:
    """The photos below a folder. Names the other files."""
    found = {path: is_photo(folder, path) for path in walk(folder)}
    note_others(folder, [path for path in found if not found[path]])
    return [path for path in found if found[path]]


def find_photos(paths: Iterable[Path]) -> list[Path]:
    """The given files, and the photos anywhere below the given folders."""
    found = []
    for path in paths:
        if not path.exists():
            raise PipelineError(f"{path} does not exist. Pass photos, or folders of photos.")
        if not path.is_dir():
            found.append(path)
        elif inside := photos_in(path):
            found += [path / photo for photo in inside]
        else:
            raise PipelineError(f"{path} holds no photos. Pass photos, or folders of photos.")
    return found
