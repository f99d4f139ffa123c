from collections import Counter
from dataclasses import astuple
from itertools import combinations

import numpy as np
import pytest

from stages.data.datasets import demo
from stages.data.datasets.demo.bird import SPECIES
from tests.data.photos import catalogued, opened


@pytest.fixture(autouse=True)
def small_demo(monkeypatch):
    monkeypatch.setattr(demo, "PHOTOS_PER_CLASS", {"train": 2, "test": 1})


def test_the_demos_ground_truth_agrees_with_itself(load):
    dataset = load("demo")
    found = catalogued(dataset)
    assert Counter(found.images["split"].to_pylist()) == {"train": 12, "test": 6}
    assert found.images["group"].null_count == len(found.annotations) == 18
    for row in found.annotations.to_pylist():
        mask = opened(row["mask"])
        size = mask.shape[::-1]
        x, y = (np.array(row["keypoints"]) * size).astype(int).T
        assert mask[y, x].tolist() == [1] * len(dataset.keypoint_names)
        pixels = np.argwhere(mask)[:, ::-1] / size
        assert row["box"] == pytest.approx([*pixels.min(axis=0), *pixels.max(axis=0)], abs=0.015)


def test_a_seed_fixes_a_picture():
    first, again, other = (demo.Demo().draw("barred-crest", seed) for seed in (1, 1, 2))
    assert first == again != other


def test_no_one_part_gives_the_class_but_any_two_do():
    parts = [astuple(species) for species in SPECIES.values()]
    assert all(set(Counter(kinds).values()) == {2} for kinds in zip(*parts, strict=True))
    assert all(len(set(a) & set(b)) <= 1 for a, b in combinations(parts, 2))


@pytest.mark.parametrize(
    ("shortcut", "cue"), [("mark", np.s_[:64, :64]), ("backdrop", np.s_[:, :])]
)
def test_a_shortcut_changes_with_the_class_when_the_bird_does_not(shortcut, cue, monkeypatch):
    monkeypatch.setattr(demo, "TRUE_BIRD_SHARE", 0)
    drawn = [demo.Demo(shortcut).draw(label, seed=0) for label in SPECIES]
    assert len({np.asarray(picture)[cue].tobytes() for picture, _, _ in drawn}) == len(SPECIES)
    assert all(mask == drawn[0][1] for _, mask, _ in drawn)
