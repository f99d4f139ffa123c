"""Every verdict, from photos to audit.json, with the default head on fewer and smaller demo photos.

The backbone is the real one: to one with random weights, any edit changes everything.
"""

from contextlib import chdir
from functools import cache
from pathlib import Path

import pytest
from PIL import ImageOps

import pipeline
from stages.audit import advice
from stages.data.datasets import demo
from stages.data.datasets.demo import scenery
from stages.data.features import Features
from stages.data.truth import Truth


def marks_in_every_corner(index, size):
    """One small mark is too little to learn from this few photos."""
    sheet = scenery.draw_mark(index, size)
    for flip in (ImageOps.flip, ImageOps.mirror):
        sheet.alpha_composite(flip(sheet))
    return sheet


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    @cache
    def embedded(dataset, probes=48):
        with chdir(tmp_path_factory.mktemp(dataset)), pytest.MonkeyPatch.context() as patch:
            patch.setattr(demo, "PHOTOS_PER_CLASS", {"train": 16, "test": 5})
            patch.setattr(demo, "draw_mark", marks_in_every_corner)
            return Path(pipeline.embed(dataset, size=168, views=0, probes=probes)).absolute()

    return embedded


@pytest.mark.parametrize(
    ("dataset", "verdict"),
    [("demo", "sound"), ("demo-backdrop", "shortcut")],
)
def test_planted_shortcuts_are_found_with_masks_and_without(
    embedded, monkeypatch, dataset, verdict
):
    run = pipeline.fit_head(embedded(dataset))
    with_masks = pipeline.audit(run)
    monkeypatch.setattr(Features, "annotations", None)
    without = pipeline.audit(run)
    assert "follows_object" in with_masks["figures"] and "follows_centre" in without["figures"]
    for audit in (with_masks, without):
        assert audit["verdict"] == verdict, audit["findings"]
        assert (advice.MASKS in audit["advice"]) == (verdict == "shortcut")


def test_a_linear_head_is_caught_reading_corner_marks(embedded, monkeypatch):
    """The default head needs the whole demo to learn them."""
    run = pipeline.fit_head(embedded("demo-mark", probes=0), head="linear", epochs=100)
    assert pipeline.audit(run)["verdict"] == "shortcut"
    monkeypatch.setattr(Features, "annotations", None)
    assert pipeline.audit(run)["verdict"] == "shortcut"


def test_one_kind_of_defect_is_swapped_into_clean_plates(monkeypatch):
    monkeypatch.setattr(demo, "PHOTOS_PER_CLASS", {"train": 16, "test": 10})
    monkeypatch.setattr(demo.Defects, "labels", ("rust", "sound"))
    pipeline.embed("demo-defects", size=168, views=0, probes=0)
    audit = pipeline.audit(pipeline.fit_head(clean_class="sound"))
    assert audit["verdict"] == "sound", audit["findings"]
    assert audit["figures"]["follows_object"] > 80 > audit["figures"]["object_removed"]


def test_maps_of_the_whole_frame_are_inconclusive(embedded):
    audit = pipeline.audit(pipeline.fit_head(embedded("demo"), evidence="texture"))
    assert audit["verdict"] == "inconclusive"
    assert any("single nothing out" in finding for finding in audit["findings"])


def test_maps_steered_off_the_bird_are_unfaithful(embedded, monkeypatch):
    """The background's tokens know the bird, so the head still tells the class from them."""
    regions = Truth.regions
    with monkeypatch.context() as patch:
        patch.setattr(
            Truth, "regions", lambda *args: {at: 1 - s.ceil() for at, s in regions(*args).items()}
        )
        run = pipeline.fit_head(embedded("demo"), masks=30)
    audit = pipeline.audit(run)
    assert audit["verdict"] == "unfaithful", audit["findings"]
