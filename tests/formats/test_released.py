"""Caches and models of every released format still open, and give the answers they gave."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import pipeline
from cache import format as cache_format
from cache.manage import verify
from stages.models import files
from stages.models.model import Model
from tests.formats.make import answers

VERSIONS = sorted(Path(__file__).parent.glob("v[0-9]*"))


def test_the_current_formats_are_kept():
    newest = VERSIONS[-1]
    header = json.loads((newest / "int4" / "manifest.json").read_text())["header"]
    card = json.loads((newest / "linear" / "model.json").read_text())
    assert header["format_version"] == cache_format.FORMAT_VERSION
    assert card["format_version"] == files.FORMAT_VERSION


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_models_give_their_recorded_answers(version):
    for pair, expected in json.loads((version / "expected.json").read_text()).items():
        run, cache = (version / name for name in pair.split())
        assert answers(run, cache) == pytest.approx(expected, abs=1e-3), pair


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_caches_are_whole_and_runs_find_them_after_a_move(version, tmp_path):
    copy = shutil.copytree(version, tmp_path / "moved")
    for cache in (manifest.parent for manifest in copy.glob("*/manifest.json")):
        assert [found for found in verify(cache) if "backbone-" not in found] == []
    assert pipeline.evaluate(copy / "linear")["top1"] == 100


def test_a_model_steered_by_masks_in_version_2_keeps_one_threshold(tmp_path, monkeypatch):
    record, state = files.read(VERSIONS[2] / "masks")
    assert state.pop("head.priors.peak_share") > 0
    monkeypatch.setattr(files, "FORMAT_VERSION", 2)
    files.write(tmp_path, record, state)
    assert Model.load(tmp_path, torch.device("cpu")).head.priors.peak_share == 0
