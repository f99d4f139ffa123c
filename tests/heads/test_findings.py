"""Small findings, on drawn plates, with a real backbone."""

import json
import re
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import pipeline
from stages.data.datasets.demo.plates import KINDS, draw_plate
from stages.data.features import Features
from stages.models import clean, files, priors

NAMES = dict(zip(KINDS, "dcab", strict=True))  # No name hints at the clean class.


@pytest.fixture(scope="module")
def plates(tmp_path_factory):
    """A cache of a user's table, in which training photos have masks too."""
    with chdir(tmp_path_factory.mktemp("plates")):
        lines = ["path,label,split,mask"]
        for number, kind in enumerate(KINDS * 26):
            photo, mask = draw_plate(kind, number)
            photo.save(f"{number}.png")
            mask.save(f"{number}-mask.png")
            split = "test" if number >= 80 else "train"
            lines.append(f"{number}.png,{NAMES[kind]},{split},{number}-mask.png")
        Path("plates.csv").write_text("\n".join(lines))
        return Path(pipeline.embed("plates.csv", views=0, probes=0)).absolute()


def recipe(run):
    return json.loads((run / "model.json").read_text())["recipe"]


def test_the_default_finds_the_clean_class_and_points_at_the_defects(plates, capsys):
    run = pipeline.fit_head(plates, masks=0, folds=0)
    assert "Taking 'b' for the clean class" in capsys.readouterr().err
    metrics = pipeline.evaluate(run)
    assert metrics["top1"] > 85 and metrics["pointing"] > 85 and metrics["clean_with_evidence"] < 20

    pipeline.explain(run)
    classifier = pipeline.Classifier.load(run)
    photo, mask = draw_plate("rust", 1000)
    found, sound = classifier.explain([photo.resize((576, 288)), draw_plate("sound", 1000)[0]])
    peak = (
        np.array(np.unravel_index(found.heatmap.argmax(), found.heatmap.shape))
        / found.heatmap.shape
    )
    assert np.abs(peak - np.argwhere(mask).mean(0) / 288).max() < 0.06
    assert 0 < (found.evidence > 0.5).mean() < 0.15
    assert [(part.label, len(part.exemplars)) for part in found.parts] == [("a", 3)]
    assert (sound.prediction.label, sound.parts, sound.evidence.max()) == ("b", [], 0)
    assert sound.heatmap.max() < 0.5 < found.heatmap.max()


def test_no_clean_class_is_found_among_defects_alone(plates):
    folder = shutil.copytree(plates.parents[1], "copy")
    table = Path(folder, "plates.csv")
    table.write_text("\n".join(line for line in table.read_text().split("\n") if ",b," not in line))
    cache = pipeline.embed(table, out=Path(folder, "features", plates.name), views=0, probes=0)
    run = pipeline.fit_head(cache, masks=0, epochs=25, folds=0)
    assert recipe(run)["clean_class"] is None
    assert pipeline.evaluate(run)["pointing"] > 50


@pytest.mark.parametrize("head", ["comfe", "pdiscoformer"])
def test_ten_masks_steer_the_evidence_without_a_clean_class(plates, head):
    run = pipeline.fit_head(plates, head=head, masks=10, clean=False, parts=1, epochs=20, folds=0)
    assert (recipe(run)["evidence"], recipe(run)["masks"]) == ("masks", 10)
    assert pipeline.evaluate(run)["pointing"] > 65


@pytest.mark.parametrize(("given", "parts"), [({}, 4), ({"parts": 6}, 6)])
def test_a_texture_has_few_parts_unless_more_are_asked_for(plates, given, parts):
    settings = {"evidence": "texture", "clean": False, "masks": 0, "epochs": 1, "folds": 0}
    assert recipe(pipeline.fit_head(plates, **settings, **given))["parts"] == parts


def test_users_masks_are_used_unasked_and_a_named_clean_class_overrides(plates):
    settled = recipe(pipeline.fit_head(plates, clean_class="d", epochs=1, folds=0))
    assert (settled["clean_class"], settled["evidence"]) == ("d", "masks")
    with pytest.raises(pipeline.PipelineError, match="There are a, b, c, d"):
        pipeline.fit_head(plates, clean_class="sound")


def write_wide_plates():
    """Six training photos and two test photos, each with one small mask."""
    lines, mask = ["path,label,split,mask"], np.zeros((300, 600), np.uint8)
    mask[100:130, 200:230] = 255
    Image.fromarray(mask).save("mask.png")
    for number, kind in enumerate(KINDS[:2] * 4):
        draw_plate(kind, number)[0].resize((600, 300)).save(f"{number}.png")
        lines.append(f"{number}.png,{kind},{'test' if number > 5 else 'train'},mask.png")
    Path("wide.csv").write_text("\n".join(lines))


@pytest.mark.parametrize(("room", "n_fitted"), [(100, 4 * 4), (11, 4 * 2)])
def test_a_few_masks_are_fitted_in_as_many_views_as_there_is_room_for(
    tiny_settings, monkeypatch, room, n_fitted
):
    write_wide_plates()
    cache = pipeline.embed("wide.csv", **tiny_settings, views=3)
    fitted, fit = [], priors.fit_shares
    monkeypatch.setattr(priors, "MAX_TOKENS", room * Features(cache).grid.n_patches)
    monkeypatch.setattr(priors, "fit_shares", lambda *given: fitted.append(given) or fit(*given))
    pipeline.fit_head(cache, masks=4, clean=False, epochs=1, folds=0, holdout=0)
    ((tokens, _, folds, _),) = fitted
    assert len(tokens) == len(tokens.unique(dim=0)) == n_fitted
    assert folds.view(-1, 4).tolist() == [[0, 1, 2, 3]] * (n_fitted // 4)


@pytest.mark.parametrize("has_empty_mask", [False, True])
def test_patches_are_judged_against_their_photos_peak_only_if_no_mask_is_empty(
    tiny_settings, has_empty_mask
):
    write_wide_plates()
    Image.new("L", (600, 300)).save("empty.png")
    table = Path("wide.csv")
    table.write_text(table.read_text().replace("mask.png", "empty.png", has_empty_mask))
    cache = pipeline.embed(table, **tiny_settings)
    run = pipeline.fit_head(cache, clean=False, epochs=1, folds=0, holdout=0)
    assert (files.read(run)[1]["head.priors.peak_share"] == 0) == has_empty_mask


def test_findings_far_smaller_than_a_patch_get_a_size_that_shows_them(tiny_settings, capsys):
    write_wide_plates()

    def advice(**settings):
        cache = pipeline.embed("wide.csv", **tiny_settings | settings)
        pipeline.fit_head(cache, head="linear", epochs=1, folds=0)
        return re.findall(r"Embed with --size (\w+)", capsys.readouterr().err)

    assert advice() == ["320x160"]  # 30 px become one patch of 16.
    assert advice(size="320x160") == []


def test_a_faint_defect_that_tops_the_search_does_not_hide_the_clean_class(plates, monkeypatch):
    scores, original = iter([9.0]), clean._stands_out  # The first class is rust.
    monkeypatch.setattr(clean, "_stands_out", lambda *given: next(scores, None) or original(*given))
    features, cpu = Features(plates), torch.device("cpu")
    assert clean.find_clean_class(features, (), cpu) == 1
    assert clean.find_clean_class(features, {1}, cpu) is None


@pytest.mark.parametrize(("names", "found"), [("ab", 1), ("ac", None)])
def test_a_plain_finding_is_enough_where_its_photos_are_unusual_all_over(
    plates, names, found, monkeypatch
):
    original = clean._stands_out
    monkeypatch.setattr(clean, "_stands_out", lambda *given: min(1.0, original(*given)))
    features = Features(plates)
    ids, labels = features.ids("train"), features.images["label"].to_numpy()
    features._training = ids[np.isin(labels[ids], list(names))]
    assert clean.find_clean_class(features, (), torch.device("cpu")) == found
