import json
import shutil

import pyarrow.parquet as pq
import pytest
from PIL import Image

import pipeline
from tests import tiny
from tests.heads.build import RECIPES

pytestmark = pytest.mark.plots


@pytest.mark.parametrize(("head", "recipe"), RECIPES)
def test_every_recipe_learns_and_is_scored(tiny_run, tmp_path, head, recipe):
    run = shutil.copytree(tiny_run(head=head, recipe=recipe), tmp_path / "run")
    metrics = pipeline.evaluate(run)
    rows = pq.read_table(run / "predictions.parquet").to_pylist()
    assert metrics == json.loads((run / "metrics.json").read_text())
    assert metrics["top1"] > 80
    assert len(rows) == 18
    hits = [row["label"] == row["predicted"] for row in rows]
    assert metrics["top1"] == pytest.approx(100 * sum(hits) / 18, abs=1e-3)
    assert json.loads((run / "classes.json").read_text()).keys() == {"blue", "green", "red"}
    plots = {"confusion", "curves", "roc", "precision-recall", "reliability"}
    assert {plot.stem for plot in (run / "plots").glob("*.png")} == plots
    assert [row["count"] for row in metrics.classes] == [6, 6, 6]


def test_another_cache_is_matched_by_class_name(tiny_run, tiny_settings, tmp_path):
    run = shutil.copytree(tiny_run(), tmp_path / "run")
    own = pipeline.evaluate(run)
    tiny.save_photos(tmp_path / "other" / "test", range(200, 205), ("red", "green"))
    metrics = pipeline.evaluate(run, pipeline.embed("other", out="subset", **tiny_settings))
    rows = pq.read_table(run / "evaluations" / "subset" / "predictions.parquet").to_pylist()
    assert metrics["top1"] >= metrics["top1_all_classes"] > 80
    assert {label for row in rows for label in row["top_labels"]} == {"red", "green"}
    assert json.loads((run / "metrics.json").read_text()) == own


def test_foreign_images_are_told_by_their_novelty(tiny_run, tiny_settings, tmp_path):
    run = shutil.copytree(tiny_run(head="linear"), tmp_path / "run")
    (folder := tmp_path / "other" / "test" / "blank").mkdir(parents=True)
    for shade in range(5):
        Image.new("RGB", (90, 90), (255, 250 - 9 * shade, 255)).save(folder / f"{shade}.png")
    metrics = pipeline.evaluate(run, pipeline.embed("other", **tiny_settings))
    assert metrics == {"novelty_auroc": 100, "novelty_fpr95": 0, "foreign_unsure": 100}


def test_photos_that_were_trained_on_are_never_scored(tiny_photos, tiny_settings, tmp_path):
    photos = shutil.copytree(tiny_photos, tmp_path / "photos")
    run = pipeline.fit_head(pipeline.embed(photos, **tiny_settings), head="linear", epochs=1)
    (photos / "train" / "red" / "0.jpg").rename(photos / "test" / "red" / "moved.jpg")
    pipeline.embed(photos, **tiny_settings)
    pipeline.evaluate(run)
    paths = pq.read_table(run / "predictions.parquet")["path"].to_pylist()
    assert len(paths) == 18 and "test/red/moved.jpg" not in paths
