"""Every verdict, from photos to audit.json, with the default head on fewer and smaller demo photos.

The backbone is the real one: to one with random weights, any edit changes everything.
"""

from contextlib import chdir
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ImageOps

import pipeline
from cache.format import checksum
from stages.audit import advice
from stages.backbones import cpu
from stages.backbones.backbone import Backbone
from stages.data.datasets import demo
from stages.data.datasets.demo import bird, scenery
from stages.data.features import Features
from stages.data.truth import Truth

QUICK = {"folds": 0, "batch_size": 16}
BRIEF = QUICK | {"epochs": 15}  # Enough for a cue as plain as a backdrop.


def marks_in_every_corner(index, size):
    """One small mark is too little to learn from this few photos."""
    sheet = scenery.draw_mark(index, size)
    sheet = sheet.crop(sheet.getbbox()).resize((size[0] // 4, size[1] // 4)).crop((0, 0, *size))
    for flip in (ImageOps.flip, ImageOps.mirror):
        sheet.alpha_composite(flip(sheet))
    return sheet


@pytest.fixture(scope="module", autouse=True)
def each_view_embedded_once():
    """The audits repeat many of each other's edits, and all have the same backbone."""
    known, embed, compiled, compile_blocks = {}, Backbone.embed, {}, cpu._compiled_blocks

    def compiling_once(model, *options):
        if options not in compiled:
            compiled[options] = compile_blocks(model, *options)
        return compiled[options]

    def remembering(backbone, pixels, plainly=False):
        keys = [(plainly, checksum(view.cpu().numpy().tobytes())) for view in pixels]
        if new := [at for at, key in enumerate(keys) if key not in known]:
            for at, *tokens in zip(new, *embed(backbone, pixels[new], plainly), strict=True):
                known[keys[at]] = tokens
        return tuple(map(torch.stack, zip(*map(known.get, keys), strict=True)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Backbone, "embed", remembering)
        patch.setattr(cpu, "_compiled_blocks", compiling_once)
        yield


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    @cache
    def embedded(dataset, probes=96):
        with chdir(tmp_path_factory.mktemp(dataset)), pytest.MonkeyPatch.context() as patch:
            patch.setattr(demo, "PHOTOS_PER_CLASS", {"train": 16, "test": 5})
            patch.setattr(demo, "draw_mark", marks_in_every_corner)
            return Path(pipeline.embed(dataset, size=168, views=0, probes=probes)).absolute()

    return embedded


@pytest.fixture(scope="module")
def trained(embedded):
    @cache
    def trained(dataset):
        with chdir(embedded(dataset).parent):
            settings = QUICK if dataset == "demo" else BRIEF
            return pipeline.fit_head(embedded(dataset), **settings).absolute()

    return trained


def test_the_default_finds_the_birds(trained):
    metrics = pipeline.evaluate(trained("demo"))
    assert metrics["top1"] > 80 and metrics["foreground_iou"] > 40  # Legs are thinner than a patch.


def test_say_and_contrast_find_the_parts_that_decide_a_species(trained):
    """Head, wing and tail decide it. Breast and feet never do, nor a part that the rival shares."""
    classifier, warmth, is_fair = pipeline.Classifier.load(trained("demo"), fast=True), [], []
    for seed, (name, species) in enumerate([*bird.SPECIES.items()] * 2, 1000):
        photo, _, keypoints = demo.Demo().draw(name, seed)
        rival = next(n for n, s in bird.SPECIES.items() if s.wing is species.wing and n != name)
        why = classifier.explain(photo, versus=rival)
        x, y = (np.array(keypoints) / photo.size).T

        def at_keypoints(values, x=x, y=y):
            return values[(y * values.shape[0]).astype(int), (x * values.shape[1]).astype(int)]

        warmth.append(dict(zip(bird.KEYPOINTS, at_keypoints(why.heatmap), strict=True)))
        on_wing = at_keypoints(why.maps)[bird.KEYPOINTS.index("wing")].argmax() + 1
        is_fair += [why.contrast.part.number != on_wing] if why.contrast else []
    deciding, idle = (
        np.array([max(each[name] for name in names) for each in warmth])
        for names in (("beak", "eye", "wing", "tail"), ("breast", "feet"))
    )
    assert (deciding > idle).sum() >= 11 and deciding.mean() > 2 * idle.mean()
    assert len(is_fair) >= 6 and np.mean(is_fair) > 0.8


@pytest.mark.parametrize(
    ("dataset", "verdict"),
    [("demo", "sound"), ("demo-backdrop", "shortcut")],
)
def test_planted_shortcuts_are_found_with_masks_and_without(trained, monkeypatch, dataset, verdict):
    run = trained(dataset)
    with_masks = pipeline.audit(run)
    monkeypatch.setattr(Features, "annotations", None)
    without = pipeline.audit(run)
    assert "follows_object" in with_masks["figures"] and "follows_centre" in without["figures"]
    for audit in (with_masks, without):
        assert audit["verdict"] == verdict, audit["findings"]
        assert (advice.MASKS in audit["advice"]) == (verdict == "shortcut")


def test_a_linear_head_is_caught_reading_corner_marks(embedded, monkeypatch):
    """The default head needs the whole demo to learn them."""
    run = pipeline.fit_head(
        embedded("demo-mark", probes=0), head="linear", epochs=100, holdout=0, learning_rate=0.02
    )
    assert pipeline.audit(run)["verdict"] == "shortcut"
    monkeypatch.setattr(Features, "annotations", None)
    assert pipeline.audit(run)["verdict"] == "shortcut"


def test_one_kind_of_defect_is_swapped_into_clean_plates(monkeypatch):
    monkeypatch.setattr(demo, "PHOTOS_PER_CLASS", {"train": 16, "test": 15})
    monkeypatch.setattr(demo.Defects, "labels", ("rust", "sound"))
    pipeline.embed("demo-defects", size=168, views=0, probes=0)
    audit = pipeline.audit(pipeline.fit_head(clean_class="sound", epochs=60, folds=0))
    assert audit["verdict"] == "sound", audit["findings"]
    assert audit["figures"]["follows_object"] > 80 > audit["figures"]["object_removed"]


def test_maps_of_the_whole_frame_are_inconclusive(embedded):
    audit = pipeline.audit(
        pipeline.fit_head(embedded("demo"), evidence="texture", epochs=10, **QUICK)
    )
    assert audit["verdict"] == "inconclusive"
    assert any("single nothing out" in finding for finding in audit["findings"])


def test_maps_steered_off_the_bird_are_unfaithful(embedded, monkeypatch):
    """The background's tokens know the bird, so the head still tells the class from them."""
    regions = Truth.regions
    with monkeypatch.context() as patch:
        patch.setattr(
            Truth, "regions", lambda *args: {at: 1 - s.ceil() for at, s in regions(*args).items()}
        )
        run = pipeline.fit_head(embedded("demo"), masks=30, **BRIEF)
    audit = pipeline.audit(run)
    assert audit["verdict"] == "unfaithful", audit["findings"]
