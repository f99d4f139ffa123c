"""The names that users give to splits, and that we give to their data sets."""

import re

from stages.data.datasets.model import Split

SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}


def split_named(word: str) -> Split | None:
    return SPLITS.get(word.strip().lower())


def safe_name(text: str) -> str:
    """A short name that any file system takes for a folder."""
    return re.sub(r"[^\w-]+", "-", text)[:40].strip("-") or "photos"
