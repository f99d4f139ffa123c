"""What users mean by the names of their files and folders, and how we name their data sets."""

import re
from functools import lru_cache

from stages.data.datasets.model import Split

SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
PHOTO_WORDS = {"image", "images", "img", "imgs", "photo", "photos", "pictures", "jpegimages"}


def plain(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """The lower-case words of `seg_train`, `TrainSet` or `train2017`."""
    return tuple(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def split_named(word: str) -> Split | None:
    return SPLITS.get(word.strip().lower())


def split_in(path: str) -> Split | None:
    """The split that a word of the path names. The last part to name exactly one decides."""
    for part in reversed(path.split("/")):
        if len(splits := {SPLITS[word] for word in words(part) if word in SPLITS}) == 1:
            return splits.pop()
    return None


def says_photos(folder: str) -> bool:
    """Whether a folder's name says only that it holds photos."""
    return plain(folder) in (*PHOTO_WORDS, "data")


def safe_name(text: str) -> str:
    """A short name that any file system takes for a folder."""
    return re.sub(r"[^\w-]+", "-", text)[:40].strip("-") or "photos"
