import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import pipeline
from pipeline import Classifier, PipelineError
from stages.decide.threshold import choose
from stages.models.tasks import TASKS
from stages.models.thresholds import read_thresholds, save_thresholds
from tests import tiny


def sample(rng, n_each):
    truth = np.arange(2 * n_each) < n_each
    return rng.normal(size=2 * n_each) + 2.5 * truth, truth, np.arange(2 * n_each)


@pytest.mark.parametrize("measure", ["recall", "precision"])
def test_a_promise_that_is_called_supported_holds_on_new_photos(measure):
    rng, kept = np.random.default_rng(0), []
    for _ in range(60):
        level, at_least, n_needed = choose(*sample(rng, 100), measure, 0.9)
        recall, false_alarms = norm.sf(level - 2.5), norm.sf(level)
        if n_needed is None:
            assert at_least >= 0.9
            kept.append(recall if measure == "recall" else recall / (recall + false_alarms))
    assert len(kept) > 50 and np.mean(np.array(kept) >= 0.9) >= 0.9 and np.mean(kept) < 0.98


def test_it_says_how_many_photos_would_do():
    rng = np.random.default_rng(0)
    scores, truth, groups = sample(rng, 40)
    level, _, n_needed = choose(scores, truth, groups, "recall", 0.98)
    assert level == scores[truth].min() and n_needed == 149
    assert choose(*sample(rng, 148), "recall", 0.98)[2] == 149
    assert choose(*sample(rng, 149), "recall", 0.98)[2] is None


def test_a_precision_that_no_threshold_gives_is_refused():
    with pytest.raises(PipelineError, match="The most is 50"):
        choose(np.array([0.9, 0.1]), np.array([False, True]), np.arange(2), "precision", 0.9)


@given(st.integers(0, 1000), st.sampled_from(list(TASKS.values())))
def test_the_flagged_get_a_member_and_no_others_do(seed, task):
    random = torch.Generator().manual_seed(seed)
    probabilities = task.activate(torch.randn(20, 5, generator=random))
    members, is_flagged = torch.arange(5) < 1 + seed % 3, torch.arange(20)[:, None] % 2 == 0
    before = task.choose(probabilities)
    after = task.overrule(before, probabilities, members, is_flagged)
    assert (after[:, members].any(1) == is_flagged[:, 0]).all()
    assert (
        (after.sum(1) == 1).all() if task.labels_compete else (after == before)[:, ~members].all()
    )


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run(), tmp_path / "run")


def test_it_is_chosen_without_the_test_split_and_folds_are_trained_once(run, tiny_cache, capsys):
    cache = shutil.copytree(tiny_cache, run.with_name("cache"))
    shutil.rmtree(cache / "test")
    (first,) = pipeline.threshold(run, label="RED", recall=0.8, features=cache)
    assert (first.classes, first.n_positive, first.n_negative) == (["red"], 16, 32)
    assert "Fold 3 of 3" in capsys.readouterr().err
    (second,) = pipeline.threshold(run, label="blue", precision=0.5, features=cache)
    said = capsys.readouterr().err
    assert second.classes == ["blue"] and "replaces the threshold" in said and "Fold" not in said


def test_predict_evaluate_and_the_export_obey_it(run):
    (chosen,) = pipeline.threshold(run, label="red", recall=0.9)
    save_thresholds(run, [replace(chosen, threshold=0.0)], read_thresholds(run)[1])
    photo = tiny.draw_photo("blue", 500).resize((tiny.SIZE, tiny.SIZE))
    why = Classifier.load(run).explain(photo)
    assert why.prediction.top_labels[:2] == ["red", "blue"] and why.prediction.confidence < 0.5
    assert "By threshold" in why.reading.cautions
    recalls = {row["class"]: row["recall"] for row in pipeline.evaluate(run).classes}
    assert recalls == {"blue": 0, "green": 0, "red": 100}
    onnxruntime = pytest.importorskip("onnxruntime")  # A GPU machine may lack it.
    session = onnxruntime.InferenceSession(pipeline.export(run, out="model.onnx"))
    pixels = np.asarray(photo, np.float32).transpose(2, 0, 1)[None] / 255
    assert session.run(["labels"], {"pixels": pixels})[0].tolist() == [[False, False, True]]

    assert pipeline.threshold(run, clear=True) == []
    pipeline.explain(run)  # It notices that the evaluation is out of date.
    assert len(set(pq.read_table(run / "predictions.parquet")["predicted"].to_pylist())) == 3


def test_a_new_model_keeps_the_promise_and_never_the_old_number(run, tiny_cache):
    (old,) = pipeline.threshold(run, label="red", recall=0.9)
    stale = (run / "thresholds.json").read_bytes()
    pipeline.fit_head(tiny_cache, out=run, head="linear", epochs=2)
    (new,) = read_thresholds(run)[0]
    assert (new.name, new.target) == ("red", 0.9) and new.threshold != old.threshold
    (run / "thresholds.json").write_bytes(stale)
    with pytest.raises(PipelineError, match="earlier model"):
        Classifier.load(run)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"label": "red"}, "either --recall or --precision"),
        ({"label": "red", "recall": 0.9, "precision": 0.9}, "either"),
        ({"label": "red", "recall": 98}, "as in 0.98"),
        ({"label": "mauve", "recall": 0.9}, "blue, green, red"),
        ({"label": "any animal", "recall": 0.9}, "needs a clean class"),
    ],
)
def test_mistakes_are_named(run, asked, message):
    with pytest.raises(PipelineError, match=message):
        pipeline.threshold(run, **asked)
    assert not (run / "thresholds.json").exists()
