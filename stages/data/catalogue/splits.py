"""Make training and test splits that are stratified, keep groups whole, and stay put."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import xxhash

from cache.errors import PipelineError

SPLITS = ("train", "val", "test")
UNLABELLED = "unlabelled"  # In place of a split.
TEST_SHARE = 0.2
MIN_PHOTOS_TO_NEED_A_TEST = 20


@dataclass
class _Unit:
    """Photos that move together: a group, or one photo."""

    labels: Counter[str] = field(default_factory=Counter)
    earlier: set[str] = field(default_factory=set)
    in_test: bool = False


def useful_splits(
    labels: Sequence[Sequence[str]], keys: Sequence[str], earlier: Sequence[str | None]
) -> list[str]:
    """As `make_splits`, but a test split that would say nothing is made again, or refused.

    A handful of photos, which could give no useful score anyway, goes on with no test split.
    """
    totals = Counter(label for names in labels for label in names or [""])
    attempts = earlier, [side if side == "test" else None for side in earlier], [None] * len(keys)
    for kept in attempts:
        splits = make_splits(labels, keys, kept)
        tested = [names for names, side in zip(labels, splits, strict=True) if side == "test"]
        if _is_useful(tested, len(labels), totals):
            return splits
    if len(labels) < MIN_PHOTOS_TO_NEED_A_TEST or len(set(keys)) == len(keys):
        return ["train"] * len(labels)
    sizes = Counter(keys)
    raise PipelineError(
        f"No useful test split can be made. Groups and nearly identical photos must stay on one "
        f"side, and the {len(labels):,} labelled photos form only {len(sizes):,} such set(s), of "
        f"up to {max(sizes.values()):,} photos. That leaves {len(tested):,} photo(s) to test on, "
        f"of {len({label for names in tested for label in names}):,} class(es). Add photos of "
        "other subjects, use smaller groups, or give the splits yourself, as train/ and test/ "
        "folders or in a split column."
    )


def _is_useful(tested: Sequence[Sequence[str]], n_photos: int, totals: Counter[str]) -> bool:
    """Whether a test split has at least a quarter of its intended size, and two or more classes
    that together hold at least half of all photos.

    A class of one photo can never be tested, and so does not count.
    """
    testable = {label: n for label, n in totals.items() if n > 1}
    classes = {label for names in tested for label in names or [""]}
    return (
        len(tested) >= TEST_SHARE / 4 * min(n_photos, sum(testable.values()))
        and len(classes) >= max(1, min(2, len(testable)))
        and sum(totals[label] for label in classes) >= sum(testable.values()) / 2
    )


def make_splits(
    labels: Sequence[Sequence[str]], keys: Sequence[str], earlier: Sequence[str | None]
) -> list[str]:
    """Give each photo a split. Photos with one key share a split, and keep an `earlier` one.

    New units are offered to the test split in the order of their keys' hashes, and are taken
    while that brings their classes nearer to the test share. So even with no earlier splits,
    adding photos moves only the few units at the boundary.
    """
    by_key: defaultdict[str, _Unit] = defaultdict(_Unit)
    totals: Counter[str] = Counter()
    for names, key, split in zip(labels, keys, earlier, strict=True):
        for label in names or [""]:  # Photos with none of the labels are shared out as a class is.
            by_key[key].labels[label] += 1
            totals[label] += 1
        if split:
            by_key[key].earlier.add(split)
    units = [by_key[key] for key in sorted(by_key, key=_rank)]
    tested: Counter[str] = Counter()

    def move_to_test(unit: _Unit) -> None:
        """Move a unit, unless that would leave one of its classes with nothing to train on."""
        if all(tested[label] + n < totals[label] for label, n in unit.labels.items()):
            unit.in_test = True
            tested.update(unit.labels)

    def gain(unit: _Unit) -> float:
        """How far moving a unit lowers the classes' squared distance from their test share."""
        return sum(
            n * (2 * (TEST_SHARE * totals[label] - tested[label]) - n)
            for label, n in unit.labels.items()
        )

    for unit in units:
        if unit.earlier == {"test"}:
            move_to_test(unit)
    # Units with photos from both earlier splits come last, as a model may have trained on them.
    free = [unit for unit in units if not unit.earlier]
    free += [unit for unit in units if len(unit.earlier) > 1]
    for unit in free:
        if gain(unit) > 0:
            move_to_test(unit)
    # Small classes and large groups can leave a class untested. It gets the smallest unit.
    for unit in sorted(free, key=lambda unit: unit.labels.total()):
        if not all(tested[label] for label in unit.labels):
            move_to_test(unit)
    return ["test" if by_key[key].in_test else "train" for key in keys]


def _rank(key: str) -> tuple[int, str]:
    return xxhash.xxh3_64_intdigest(key.encode()), key
