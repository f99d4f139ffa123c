import json
import shutil

import pyarrow.parquet as pq
import pytest

import pipeline
from stages.fit_head.recipes import RECIPES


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
    assert {plot.name for plot in (run / "plots").iterdir()} == {"confusion.png", "curves.png"}
