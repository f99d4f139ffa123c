"""Make training and test splits that are stratified, keep groups whole, and stay put."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import xxhash

SPLITS = ("train", "val", "test")
UNLABELLED = "unlabelled"  # In place of a split.
TEST_SHARE = 0.2


@dataclass
class _Unit:
    """Photos that move together: a group, or one photo."""

    labels: Counter[str] = field(default_factory=Counter)
    earlier: set[str] = field(default_factory=set)
    in_test: bool = False


def make_splits(
    labels: Sequence[Sequence[str]], keys: Sequence[str], earlier: Sequence[str | None]
) -> list[str]:
    """Give each photo a split. Photos with one key share a split, and keep an `earlier` one.

    New units are offered to the test split in the order of their keys' hashes, and are taken
    while that brings their classes nearer to the test share. So even with no earlier splits,
    adding photos moves only the few units at the boundary. Earlier splits that would leave
    nothing to test on are given up.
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
    # Units that have joined both sides come last, as a model may have seen some of them.
    free = [unit for unit in units if not unit.earlier]
    free += [unit for unit in units if len(unit.earlier) > 1]
    for unit in free:
        if gain(unit) > 0:
            move_to_test(unit)
    # Small classes and large groups can leave a class untested. It gets the smallest unit.
    for unit in sorted(free, key=lambda unit: unit.labels.total()):
        if not all(tested[label] for label in unit.labels):
            move_to_test(unit)
    if not tested and any(earlier):
        return make_splits(labels, keys, [None] * len(keys))
    return ["test" if by_key[key].in_test else "train" for key in keys]


def _rank(key: str) -> tuple[int, str]:
    return xxhash.xxh3_64_intdigest(key.encode()), key
