import json

import pytest
import torch
from PIL import ImageOps
from scipy import ndimage
from typer.testing import CliRunner

import pipeline
from pipeline.cli import app
from stages.audit import regions
from stages.audit.verdict import Audit
from stages.data.datasets import demo
from stages.data.datasets.demo import scenery
from stages.data.features import Features
from stages.images.geometry import Grid


def marks_in_every_corner(index, size):
    """One small mark is too little to learn from this few photos."""
    sheet = scenery.draw_mark(index, size)
    for flip in (ImageOps.flip, ImageOps.mirror):
        sheet.alpha_composite(flip(sheet))
    return sheet


@pytest.mark.parametrize(
    ("dataset", "verdict"),
    [("demo", "sound"), ("demo-mark", "shortcut"), ("demo-backdrop", "shortcut")],
)
def test_planted_shortcuts_are_flagged_with_masks_and_without(monkeypatch, dataset, verdict):
    """With the real backbone: to one with random weights, any edit changes everything."""
    monkeypatch.setattr(demo, "PHOTOS_PER_CLASS", {"train": 16, "test": 5})
    monkeypatch.setattr(demo, "draw_mark", marks_in_every_corner)
    pipeline.embed(dataset, size=168, views=1, turned_views=0, probes=0)
    pipeline.fit_head(head="linear", epochs=100)
    with_masks = pipeline.audit()
    monkeypatch.setattr(Features, "annotations", None)
    without = pipeline.audit()
    assert "follows_object" in with_masks["figures"] and "follows_centre" in without["figures"]
    assert (with_masks["verdict"], without["verdict"]) == (verdict, verdict)


def test_the_command_prints_what_it_saves(own_run):
    run = own_run()
    result = CliRunner().invoke(app, ["audit", "--run", str(run), "--sample", "15"])
    saved = json.loads((run / "audit.json").read_bytes())
    assert saved["n_photos"] == 15
    assert f"Verdict: {saved['verdict']}" in result.stdout
    assert {"evidence_removed", "random_removed"} <= saved["figures"].keys()


def test_random_regions_are_one_piece_of_the_same_area():
    evidence = torch.arange(256) < torch.arange(257)[:, None]
    random = regions.random_like(evidence, Grid(16, 16), torch.Generator().manual_seed(0))
    assert random.sum(1).tolist() == list(range(257))
    assert {ndimage.label(region.view(16, 16))[1] for region in random[1:]} == {1}


CLEAN = {
    **{
        "whole": 90,
        "whole_skill": 90,
        "corners_kept": 16,
        "corners_kept_skill": 15,
        "likeness": 36,
    },
    **{"evidence_kept": 86, "evidence_removed": 12, "random_kept": 59, "random_removed": 80},
    **{"evidence_area": 30, "follows_evidence": 90, "follows_outside_evidence": 1},
    **{"follows_centre": 95, "follows_outside_centre": 0},
}
EVERYWHERE = {
    "evidence_area": 100,
    "random_kept": 90,
    "random_removed": 12,
    "corners_kept_skill": 88,
}


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        pytest.param({}, "sound", id="clean"),
        pytest.param(EVERYWHERE | {"likeness": 90}, "sound", id="a texture"),
        pytest.param(EVERYWHERE, "shortcut", id="maps cover a telling background"),
        pytest.param({"follows_centre": 2, "follows_outside_centre": 95}, "shortcut", id="a mark"),
        pytest.param(
            {"follows_evidence": 10, "follows_outside_evidence": 60}, "unfaithful", id="context"
        ),
        pytest.param(
            {"corners_kept_skill": 80, "follows_object": 95, "follows_outside_object": 1},
            "sound",
            id="marked objects that lie in the corners",
        ),
        pytest.param({"evidence_kept": 50, "evidence_removed": 80}, "unfaithful", id="idle maps"),
        pytest.param({"whole_skill": 5}, "inconclusive", id="guessing"),
    ],
)
def test_verdicts(changes, verdict):
    assert Audit.of(CLEAN | changes, 200, "").verdict == verdict


def test_a_model_that_could_not_be_tested_is_not_called_sound():
    untested = {name: value for name, value in CLEAN.items() if "follows" not in name}
    assert Audit.of(untested, 20, "").verdict == "inconclusive"
