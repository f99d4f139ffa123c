"""The audit's edits, counts and files, with a small backbone."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from typer.testing import CliRunner

import pipeline
from pipeline.cli import app
from stages.audit import regions
from stages.audit.edits import Edit, apply
from stages.data.rates import Rate, is_more_often
from stages.images.geometry import Grid
from stages.models.folder import clear_derived
from stages.models.network import Network


def test_the_command_prints_what_it_saves(own_run):
    run = own_run()
    result = CliRunner().invoke(app, ["audit", "--run", str(run), "--sample", "15"])
    saved = json.loads((run / "audit.json").read_bytes())
    assert saved["n_photos"] == 15
    printed = " ".join(result.stdout.split())
    assert f"Verdict: {saved['verdict']}" in printed
    assert all(sentence in printed for sentence in saved["findings"] + saved["advice"])
    assert {"evidence_removed", "random_removed", "from_size"} <= saved["intervals"].keys()
    assert saved["chance"].keys() == saved["intervals"].keys()
    for name, (low, high) in saved["intervals"].items():
        assert low <= saved["figures"][name] <= high


def test_each_edit_is_pictured_until_a_new_model_outdates_it(own_run):
    run = own_run()
    files = {edit["name"]: run / edit["file"] for edit in pipeline.audit(run)["edits"]}
    assert {"whole", "evidence_kept", "corners_kept"} <= files.keys()
    whole, corners = (np.array(Image.open(files[n]), float) for n in ("whole", "corners_kept"))
    assert np.abs(whole - corners)[:8, :8].mean() < 4 and corners[32:48].std((0, 1)).max() < 2
    clear_derived(run)
    assert not (run / "audit").exists()


@pytest.mark.parametrize(("settings", "most"), [({}, 7), ({"head": "linear"}, 2)])
def test_passes_of_the_backbone_for_each_photo(own_run, monkeypatch, settings, most):
    run, batches, judge = own_run(**settings), [], Network.judge
    monkeypatch.setattr(Network, "judge", lambda n, x: batches.append(len(x)) or judge(n, x))
    n_photos = pipeline.audit(run)["n_photos"]
    assert n_photos <= sum(batches) <= most * n_photos


def test_random_regions_are_one_piece_of_the_same_area():
    evidence = torch.arange(256) < torch.arange(257)[:, None]
    random = regions.random_like(evidence, Grid(16, 16), torch.Generator().manual_seed(0))
    assert random.sum(1).tolist() == list(range(257))
    assert {ndimage.label(region.view(16, 16))[1] for region in random[1:]} == {1}


def test_a_finding_is_painted_over_with_a_darker_clean_photo_and_no_seam():
    plate = 0.6 + 0.2 * torch.rand(3, 21, 35, generator=torch.Generator().manual_seed(0))
    photos = torch.stack([plate, plate - 0.3])
    photos[0, :, 7:14, 14:21] = 0
    edit = Edit(torch.arange(15)[None] != 7, np.ones(1, bool), np.ones(1, int), is_blended=True)
    painted = apply(edit, np.arange(1), photos.__getitem__, Grid(3, 5), torch.full((3, 1, 1), 0.5))
    torch.testing.assert_close(painted[0], plate)


def test_always_giving_the_common_class_has_no_skill():
    rate = Rate.accuracy(np.zeros(100, int), (np.arange(100) >= 90).astype(int)[:, None])
    assert (rate.value, rate.skill, rate.beats_chance) == (0.9, pytest.approx(0), False)


def test_few_photos_prove_little():
    assert Rate(19, 19, 0.5).interval == pytest.approx((0.832, 1), abs=1e-3)
    assert [is_more_often(np.arange(50) < n, np.zeros(50, bool)) for n in (5, 6)] == [False, True]
