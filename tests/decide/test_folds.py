import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import pipeline
from pipeline import Classifier, PipelineError
from stages.data.features import Features
from stages.fit_head import folds
from stages.fit_head.feed import Feed
from stages.models.grounding import Ungrounded
from stages.models.heads.grounded import Grounded
from stages.models.heads.grounded_recipe import GROUNDED
from tests import tiny

QUICK = {"epochs": 4, "batch_size": 16}


@pytest.fixture(scope="module")
def sites(tmp_path_factory, tiny_settings):
    """Four sites, with four photos of each class, and no test split."""
    folder = tmp_path_factory.mktemp("sites")
    photos = sorted(tiny.save_photos(folder / "photos", range(16)).glob("*/*.jpg"))
    rows = [f"{p},{p.parent.name},{'ABCD'[int(p.stem) % 4]},train\n" for p in photos]
    (folder / "table.csv").write_text(
        "path,label,group,split\n" + "".join(rows).replace("D,train", "D,test")
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return pipeline.embed("table.csv", out=folder / "cache", **tiny_settings)


def test_a_fold_is_not_read_until_its_head_is_trained(tiny_cache, monkeypatch):
    """Grounding, priors and scorers read the cache. Training reads the feed's windows."""
    seen, held = [set()], []
    read, score, windows = Features.read, folds.score, folds.Schedule.windows

    def reading(features, view, ids, into=None):
        if into is None:
            seen[-1].update(ids)
        return read(features, view, ids, into)

    def visiting(*arguments):
        for window in windows(*arguments):
            seen[-1].update(window.ids)
            yield window

    def scoring(head, features, ids, device):
        assert isinstance(head, Grounded) and seen[-1] == set(features.ids("train"))
        assert not seen[-1] & set(ids)
        held.append(set(ids))
        scored = score(head, features, ids, device)
        seen.append(set())
        return scored

    monkeypatch.setattr(Features, "read", reading)
    monkeypatch.setattr(folds.Schedule, "windows", visiting)
    monkeypatch.setattr(folds, "score", scoring)
    results = pipeline.cross_validate(tiny_cache, folds=3, **QUICK)
    assert sorted(id for fold in held for id in fold) == sorted(Features(tiny_cache).ids("train"))
    assert [row["count"] for row in results.folds] == [16] * 3
    assert results["top1_low"] < results["top1"] and "top5" not in results


def test_groups_stay_whole_or_are_left_out_in_turn(sites, capsys):
    def sites_by_fold(results):
        table = pq.read_table(results.folder / "predictions.parquet").to_pylist()
        return {(row["fold"], "ABCD"[int(Path(row["path"]).stem) % 4]) for row in table}

    found = sites_by_fold(pipeline.cross_validate(sites, head="linear", **QUICK))
    assert len(found) == 3 and "only 3 folds" in capsys.readouterr().err
    results = pipeline.cross_validate(sites, by_group=True, with_test=True, head="linear", **QUICK)
    assert sites_by_fold(results) == set(enumerate("ABCD", 1))
    assert [(row["group"], row["count"]) for row in results.groups] == [(s, 12) for s in "ABCD"]


@pytest.mark.parametrize(("batch_size", "min_steps"), [(16, 200), (64, 300)])
def test_a_folds_head_takes_fewer_steps_only_if_it_would_see_its_photos_more_often(
    tiny_cache, batch_size, min_steps
):
    final = replace(GROUNDED, batch_size=batch_size, min_steps=300)
    recipe, n_views = folds.for_a_fold(final, Features(tiny_cache), n_folds=3)
    assert (recipe.batch_size, n_views, recipe.min_steps) == (24, 1, min_steps)


@pytest.mark.parametrize(("term", "shape"), [("role", (24, 1)), ("consistency", (16, 2))])
def test_a_folds_head_takes_two_views_only_if_a_loss_compares_them(
    tiny_cache, monkeypatch, term, shape
):
    def first_window(feed, features, recipe, schedule, *_):
        shapes.append((schedule.batch_size, next(schedule.windows(feed, 0, 0)).views.shape[1]))
        raise Ungrounded("Nothing is trained.")

    features, shapes = Features(tiny_cache), []
    feed = Feed(features, features.ids("train"), features.training_views, torch.device("cpu"))
    monkeypatch.setattr(folds, "fit", first_window)
    folds.out_of_fold(feed, replace(GROUNDED, loss_weights={term: 1.0}), n_folds=3, seed=0)
    assert shapes == [shape] * 3


def test_mistakes_are_named(tiny_cache, tiny_run):
    for settings, message in (
        ({"by_group": True}, "a group for every photo"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 0}, "at least 2"),
        ({"out": tiny_run()}, "holds a model"),
    ):
        with pytest.raises(PipelineError, match=message):
            pipeline.cross_validate(tiny_cache, **settings)


def test_a_small_set_is_calibrated_on_all_its_photos_and_knows_a_foreign_one(sites, capsys):
    run = pipeline.fit_head(sites, clean_class="blue", **QUICK)
    classifier = Classifier.load(run)
    assert classifier._network.model.card.n_held_out == 36
    assert "calibrate" not in capsys.readouterr().err
    noise = np.random.default_rng(0).integers(256, size=(80, 80, 3), dtype=np.uint8)
    assert all(p.unsure for p in classifier.predict([Image.new("RGB", (80, 80)), noise]))
    assert pipeline.evaluate(run)["unsure"] < 20


@pytest.mark.parametrize(
    ("holdout", "words"), [(0, "No photo was held out"), (0.1, "Only 5 photo")]
)
def test_every_use_of_a_poorly_calibrated_model_says_so(tiny_cache, capsys, holdout, words):
    run = pipeline.fit_head(tiny_cache, head="linear", holdout=holdout, **QUICK)
    assert words in capsys.readouterr().err
    for use in (pipeline.evaluate, Classifier.load, pipeline.review):
        use(run)
        assert words in capsys.readouterr().err
    assert words in pipeline.explain(run).read_text()


def test_a_fold_without_what_the_recipe_needs_is_left_out(tiny_photos, tiny_settings):
    photos = shutil.copytree(tiny_photos, Path("photos"))
    for path in sorted((photos / "train" / "blue").iterdir())[1:]:
        path.unlink()
    pipeline.embed(photos, **tiny_settings)
    card = Classifier.load(pipeline.fit_head(clean_class="blue", **QUICK))._network.model.card
    assert card.n_held_out == 22
