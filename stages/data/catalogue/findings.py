"""Tell the user how their photos were split, and what could make a score misleading."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stages.console import note, some
from stages.data.catalogue.masks import is_placed_by_guess
from stages.data.catalogue.splits import SPLITS, TEST_SHARE, UNLABELLED
from stages.data.catalogue.summary import labels_of
from stages.data.giveaways import CURE, recorded_checks
from stages.images.decode_options import DecodeOptions


def report_made_splits(images: pa.Table, clusters: np.ndarray) -> None:
    if "test" not in images["split"].to_pylist():
        note(
            "There are too few separate photos to hold any out, so no model can be scored on them."
        )
        return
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
    pairs = set(zip(labels_of(images), images["split"].to_pylist(), strict=True))
    tested = {label for labels, split in pairs if split == "test" for label in labels or ()}
    if untested := sorted({label for labels, _ in pairs for label in labels or ()} - tested):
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


def report_unread_parts(survey: pa.Table, decoding: DecodeOptions) -> None:
    def paths(condition: pc.Expression) -> list[str]:
        return survey.filter(condition)["path"].to_pylist()

    if paged := paths(pc.field("n_pages") > 1):
        note(
            f"{len(paged):,} photo(s) have up to {pc.max(survey['n_pages'])} pages or frames, and "
            f"only page {decoding.page} is used. --page chooses another: {some(paged)}"
        )
    if not decoding.bands and (banded := paths(pc.field("n_unused_bands") > 0)):
        note(
            f"{len(banded):,} photo(s) have up to {pc.max(survey['n_unused_bands'])} band(s) that "
            "are not used: bands 1 to 3 are red, green and blue, or the first of two is grey. "
            f"--bands chooses others, as in --bands 4,3,2: {some(banded)}"
        )
    if cut := paths(pc.field("is_cut_short")):
        note(f"{len(cut):,} JPEG(s) lack their last bytes, and are used as they are: {some(cut)}")


def report_turned_masks(survey: pa.Table) -> None:
    turned = survey.filter(pc.field("mask").is_valid() & (pc.field("orientation") != 1))
    columns = (turned[name].to_pylist() for name in ("path", "width", "height", "orientation"))
    if paths := [path for path, *turn in zip(*columns, strict=True) if is_placed_by_guess(*turn)]:
        note(
            f"EXIF turns or mirrors {len(paths):,} photo(s) without changing their shape. Their "
            "masks are laid over the upright photo, as a viewer shows it, and are misplaced if "
            f"they were drawn on the pixels as stored: {some(paths)}"
        )


def report_giveaways(images: pa.Table) -> None:
    if found := [check for check in recorded_checks(images) or () if check.gives_away]:
        listed = "".join(f"\n  {check}" for check in found)
        note(
            "Warning: the class can be told without looking at what the photos show, so a model "
            f"may score well for the wrong reason.{listed}\n{CURE}"
        )


def _counts(images: pa.Table) -> str:
    counts = Counter(images["split"].to_pylist())
    return ", ".join(f"{counts[split]:,} {split}" for split in SPLITS if counts[split])


def _straddlers(keys: Sequence[object], splits: Sequence[str]) -> list[list[int]]:
    """For each key that occurs in several splits, a photo from each of two."""
    sides: defaultdict[object, dict[str, int]] = defaultdict(dict)
    for photo, (key, split) in enumerate(zip(keys, splits, strict=True)):
        if key is not None and split != UNLABELLED:
            sides[key].setdefault(split, photo)
    return [list(photos.values())[:2] for photos in sides.values() if len(photos) > 1]
