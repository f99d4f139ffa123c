"""Several labels to a photo, in a wide view that is seen in tiles, through every command."""

import csv
import json
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from typer.testing import CliRunner

import pipeline
from pipeline.cli import app
from tests import tiny

pytestmark = pytest.mark.plots


def draw(labels, seed):
    """A disc for each label, from the left."""
    blotches = np.random.default_rng(seed).integers(60, 200, (6, 12), np.uint8)
    frame = Image.fromarray(blotches).resize((240, 120), Image.Resampling.BICUBIC).convert("RGB")
    for place, label in enumerate(labels):
        frame.paste(tiny.draw_photo(label, seed).resize((120, 120)), (120 * place, 0))
    return frame


@pytest.fixture(scope="module")
def cache(tmp_path_factory, tiny_settings):
    with chdir(tmp_path_factory.mktemp("several")):
        rng, lines = np.random.default_rng(0), ["path,split," + ",".join(tiny.COLOURS)]
        for number in range(120):
            labels = rng.permutation(list(tiny.COLOURS))[: [2, 1, 2, 2, 0][number % 5]]
            draw(labels, number).save(f"{number}.png")
            cells = (str(int(name in labels)) for name in tiny.COLOURS)
            lines.append(f"{number}.png,{'test' if number >= 90 else 'train'},{','.join(cells)}")
        Path("labels.csv").write_text("\n".join(lines))
        settings = tiny_settings | {"size": "160x80", "tile": 80, "recolour": False}
        return Path(pipeline.embed("labels.csv", **settings)).absolute()


@pytest.mark.parametrize(
    "settings", [{"head": "linear"}, {"head": "pdiscoformer"}, {"recipe": "paper"}], ids=str
)
def test_the_other_heads_learn_them(cache, settings):
    run = pipeline.fit_head(cache, epochs=12, batch_size=16, folds=0, **settings)
    assert pipeline.evaluate(run)["mean_ap"] > 85


def test_the_default_gives_each_label_and_its_own_map(cache):
    run = pipeline.fit_head(cache)
    metrics = pipeline.evaluate(run)
    assert metrics["mean_ap"] > 95 and metrics["macro_f1"] > 90 and "top1" not in metrics
    assert "Mean average precision" in pipeline.explain(run).read_text()
    assert pipeline.audit(run)["figures"]["whole"] > 90

    draw(["red", "blue"], 500).save("two.png")
    draw([], 500).save("none.png")
    words = ["predict", "two.png", "none.png", "--json", "--out", "out.csv", "--explain", "why"]
    for _ in range(2):
        rows = map(json.loads, CliRunner().invoke(app, words).stdout.splitlines())
        assert [sorted(row["labels"]) for row in rows] == [["blue", "red"], []]
    row, _ = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert sorted(row["labels"].split(";")) == ["blue", "red"]

    explanation = pipeline.Classifier.load(run).explain("two.png")
    across = {
        name: heat.max(0).argmax() / heat.shape[1] for name, heat in explanation.heatmaps.items()
    }
    assert explanation.evidence.shape == (5, 10)
    assert across.keys() == {"red", "blue"} and across["red"] < 0.5 < across["blue"]

    session = onnxruntime.InferenceSession(pipeline.export(run, out="model.onnx"))
    pixels = (
        np.asarray(Image.open("two.png").resize((160, 80)), np.float32).transpose(2, 0, 1) / 255
    )
    scores, heatmaps = session.run(["scores", "heatmaps"], {"pixels": pixels[None]})
    assert (scores[0] > 0.5).tolist() == [True, False, True]
    assert heatmaps[0, 2].max(0).argmax() < 5 <= heatmaps[0, 0].max(0).argmax()
