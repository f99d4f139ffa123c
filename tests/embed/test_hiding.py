"""What `--ignore` and `--within` hide can change no score."""

import numpy as np
import pytest
from PIL import Image

import pipeline
from pipeline import Classifier, PipelineError
from stages.data.features import Features
from tests import tiny

FIT = {"epochs": 10, "batch_size": 16, "folds": 0}
PATCH = 16


def bar(path="bar.png", top=85, shade=255):
    mask = Image.new("L", (120, 100), 255 - shade)
    mask.paste(shade, (0, top, 120, 100))
    mask.save(path)
    return path


def scribbled(photo, where):
    pixels = np.array(photo)
    pixels[where] = np.random.default_rng(0).integers(256, size=pixels[where].shape)
    return Image.fromarray(pixels)


def exported(run):
    onnxruntime = pytest.importorskip("onnxruntime")  # A GPU machine may lack it.
    session = onnxruntime.InferenceSession(pipeline.export(run, out="model.onnx"))

    def scores(photo):
        view = photo.resize((tiny.SIZE, tiny.SIZE), Image.Resampling.BICUBIC)
        pixels = np.asarray(view, np.float32).transpose(2, 0, 1)[None] / 255
        return sorted(session.run(["scores"], {"pixels": pixels})[0][0], reverse=True)

    return scores


def test_an_ignored_bar_reaches_no_cache_prediction_or_export(tiny_photos, tiny_settings, tmp_path):
    photo = tiny.draw_photo("red", 500).resize((240, 200))
    changed, elsewhere = scribbled(photo, np.s_[170:]), scribbled(photo, np.s_[:30])
    (tmp_path / "pair/test/red").mkdir(parents=True)
    for number, each in enumerate((photo, changed, elsewhere)):
        each.save(f"pair/test/red/{number}.png")
    tokens = Features(pipeline.embed("pair", ignore=bar(), **tiny_settings)).read(
        "eval", np.arange(3)
    )["tokens"]
    assert tokens[0].equal(tokens[1]) and not tokens[0].equal(tokens[2])

    run = pipeline.fit_head(pipeline.embed(tiny_photos, ignore=bar(), **tiny_settings), **FIT)
    (tmp_path / "bar.png").unlink()
    classifier, scores = Classifier.load(run), exported(run)
    first, second, third = (
        classifier.predict(p).top_confidences for p in (photo, changed, elsewhere)
    )
    assert first == second != third
    assert scores(photo) == scores(changed) == pytest.approx(first, abs=0.01)


def test_a_mask_that_is_inside_out_empty_or_missing_is_refused(tiny_photos, tiny_settings):
    for mask, message in (
        (bar("a.png", 92, 0), "hide 92%"),
        (bar("b.png", 100), "hide 0%"),
        ("c.png", "Cannot read"),
    ):
        with pytest.raises(PipelineError, match=message):
            pipeline.embed(tiny_photos, ignore=mask, **tiny_settings)


def test_given_the_evidence_no_other_pixel_changes_a_score(
    tiny_photos, tiny_settings, tiny_run, monkeypatch
):
    cache = pipeline.embed(tiny_photos, within=tiny_run(evidence="object"), **tiny_settings)
    run = pipeline.fit_head(cache, **FIT)
    assert pipeline.evaluate(run)["top1"] > 80
    photo = tiny.draw_photo("red", 500).resize((tiny.SIZE, tiny.SIZE))
    for fast in (True, False):
        classifier = Classifier.load(run, fast=fast)
        why = classifier.explain(photo)
        evidence = why.evidence > 0.5
        assert 0 < evidence.mean() < 0.8
        inside = evidence.repeat(PATCH, 0).repeat(PATCH, 1)
        gate = classifier._network.backbone.gate
        kept = gate.rule.new_tensor(evidence.reshape(1, -1)).bool()
        monkeypatch.setattr(gate, "forward", lambda _, kept=kept: kept)
        scores = why.prediction.top_confidences
        assert classifier.predict(scribbled(photo, ~inside)).top_confidences == scores
        assert classifier.predict(scribbled(photo, inside)).top_confidences != scores
    assert exported(run)(photo) == pytest.approx(scores, abs=0.01)


def test_a_second_pass_needs_a_first_that_suits_it(tiny_photos, tiny_settings, tiny_run):
    with pytest.raises(PipelineError, match="--masks 10"):
        pipeline.embed(tiny_photos, within=tiny_run(head="linear"), **tiny_settings)
    with pytest.raises(PipelineError, match="another size"):
        pipeline.embed(
            tiny_photos, within=tiny_run(evidence="object"), **tiny_settings | {"size": 64}
        )
