"""Tell the user how their photos were split, and what could make a score misleading."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from stages.console import note, some
from stages.data.catalogue.splits import TEST_SHARE


def report_made_splits(images: pa.Table, clusters: np.ndarray) -> None:
    note(
        f"No test split was given, so about {TEST_SHARE:.0%} of each class is held out, chosen by "
        "content hash. Groups and nearly identical photos stay on one side, and photos keep "
        f"their side when others are added: {_counts(images)}."
    )
    if (sizes := np.bincount(clusters)).max() > 1:
        note(
            f"{sizes[sizes > 1].sum():,} photos are nearly identical to another. The largest set "
            f"has {sizes.max():,}, and includes {images['path'][int(sizes.argmax())]}."
        )
    labels, splits = images["label"].to_pylist(), images["split"].to_pylist()
    tested = {label for label, split in zip(labels, splits, strict=True) if split == "test"}
    if untested := sorted(set(labels) - tested):
        note(
            f"Too few separate photos or groups to test {len(untested):,} class(es): "
            f"{some(untested)}."
        )


def report_given_splits(
    images: pa.Table, clusters: np.ndarray, groups: Sequence[str | None]
) -> None:
    note(f"Using the given splits: {_counts(images)}.")
    paths, splits = images["path"].to_pylist(), images["split"].to_pylist()
    alike = [
        first if repeated else None
        for first, repeated in zip(clusters, np.bincount(clusters)[clusters] > 1, strict=True)
    ]
    if leaks := [f"{paths[a]} = {paths[b]}" for a, b in _straddlers(alike, splits)]:
        note(
            f"{len(leaks):,} set(s) of identical or nearly identical photos lie in more than one "
            f"split, which flatters the test score: {some(leaks)}"
        )
    if shared := [str(groups[a]) for a, _ in _straddlers(groups, splits)]:
        note(f"{len(shared):,} group(s) lie in more than one split: {some(shared)}")


def _counts(images: pa.Table) -> str:
    counts = Counter(images["split"].to_pylist())
    return ", ".join(
        f"{counts[split]:,} {split}" for split in ("train", "val", "test") if counts[split]
    )


def _straddlers(keys: Sequence[object], splits: Sequence[str]) -> list[list[int]]:
    """For each key that occurs in several splits, a photo from each of two."""
    sides: defaultdict[object, dict[str, int]] = defaultdict(dict)
    for photo, (key, split) in enumerate(zip(keys, splits, strict=True)):
        if key is not None:
            sides[key].setdefault(split, photo)
    return [list(photos.values())[:2] for photos in sides.values() if len(photos) > 1]
