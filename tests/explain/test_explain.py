import json
import shutil

import numpy as np
import pytest
import torch

import pipeline
from stages.explain import run as stage
from stages.explain import search
from stages.explanations.exemplars import NONE, Exemplars
from stages.explanations.parts import claims
from stages.models.model import Model
from tests import tiny


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def contents(run):
    return json.loads((run / "report" / "contents.json").read_bytes())


@pytest.mark.parametrize(
    "settings",
    [{}, {"head": "comfe", "recipe": "paper"}, {"head": "pdiscoformer"}, {"head": "linear"}],
    ids=str,
)
def test_every_head_gets_a_report_that_agrees_with_evaluate(own_run, settings):
    run = own_run(**settings)
    before = files(run)
    assert pipeline.explain(run) == run / "report" / "index.html"
    assert before.items() <= files(run).items()
    assert any((run / "exemplars").iterdir()) == (settings.get("head") != "linear")
    assert (contents(run)["pruning"] is None) == (settings.get("head", "comfe") != "comfe")
    metrics = pipeline.evaluate(run)
    for name in ("top1", "mean_class_accuracy", "ece", "unsure"):
        assert contents(run)[name] == pytest.approx(metrics[name], abs=1e-2)


def test_exemplars_are_those_that_a_search_in_memory_finds(own_run):
    run = own_run()
    pipeline.explain(run)
    model = Model.load(run, torch.device("cpu"))
    features, head, n_parts = model.open_features(), model.head, model.head.recipe.parts
    index = Exemplars.load(run, model.checksum).index
    ((ids, _, (output, *_)),) = model.infer(features, features.ids("train"))
    claimed = claims(output.maps[..., :n_parts], output.evidence).mT
    present, is_sliver = claimed.amax(-1) > 0, search.clarity(claimed) < search.CLEAR
    similarity = head.by_class(head.prototype_similarity(output.vectors[:, :n_parts]))
    similarity -= search.SLIVER_PENALTY * is_sliver[..., None, None]
    best = similarity.where(present[..., None, None], -torch.inf).amax(1).numpy()
    kept = head.by_class(torch.tensor(index.kept)).numpy()
    assert kept.any(1).all()
    for (label, prototype), is_kept in np.ndenumerate(kept):
        members = features.labels(features.classes)[ids] == label
        expected = ids[members][np.argsort(-best[members, label, prototype])][: 4 * is_kept]
        found = index.ids[(index.labels == label) & (index.prototypes == prototype)]
        assert found.tolist() == expected.tolist()
    assert (index.prototypes == NONE).any()


def test_another_models_exemplars_and_audit_are_ignored(own_run):
    old, new = own_run(), own_run(head="pdiscoformer")
    pipeline.audit(old)
    pipeline.explain(old)
    shutil.copytree(old / "exemplars", new / "exemplars")
    shutil.copy(old / "audit.json", new)
    explanation = pipeline.Classifier.load(new).explain(tiny.draw_photo("red", 500))
    assert explanation.parts and not any(part.exemplars for part in explanation.parts)
    assert "Not audited" in pipeline.explain(new).read_text()
    assert "Not audited" not in (old / "report" / "index.html").read_text()


def test_a_report_of_the_first_release_is_left_as_it_is_by_an_audit(own_run, capsys):
    run = own_run()
    (run / "report").mkdir()
    checksum = json.loads((run / "model.json").read_bytes())["checksum"]
    (run / "report" / "contents.json").write_text(json.dumps({"checksum": checksum, "pairs": []}))
    (run / "report" / "index.html").write_text("old")
    pipeline.audit(run)
    assert (run / "report" / "index.html").read_text() == "old"
    assert "`pipeline explain` redoes it" in capsys.readouterr().err


def test_a_failure_leaves_the_old_report_whole(own_run, monkeypatch):
    run = own_run()
    pipeline.explain(run)
    before = files(run)
    monkeypatch.setattr(stage.page, "write_report", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pipeline.explain(run)
    assert files(run) == before


def test_moved_photos_are_asked_for_and_a_wrong_label_is_found(
    tmp_path, tiny_photos, tiny_settings
):
    photos = shutil.copytree(tiny_photos, tmp_path / "photos")
    tiny.draw_photo("red", 500).save(photos / "train" / "blue" / "really-red.jpg")
    pipeline.embed(photos, views=1, **tiny_settings)
    run = pipeline.fit_head(epochs=20, batch_size=16)
    moved = photos.rename(tmp_path / "moved")
    with pytest.raises(pipeline.PipelineError, match="--photos"):
        pipeline.explain()
    pipeline.explain(photos=moved)
    first = contents(run)["cases"][str(contents(run)["lists"]["suspects"][0])]
    assert first["path"] == "train/blue/really-red.jpg"
    assert (first["labels"], first["named"]) == ([0], [2])

    tiny.draw_photo("red", 501).save(moved / first["path"])
    with pytest.raises(pipeline.PipelineError, match="is not the photo"):
        pipeline.explain(photos=moved)


def test_explain_reads_an_evaluation_that_is_current_and_redoes_one_that_is_not(own_run, capsys):
    old, new = own_run(), own_run(head="linear")
    pipeline.evaluate(old)
    capsys.readouterr()
    pipeline.explain(old)
    assert "Evaluating" not in capsys.readouterr().err
    for name in ("metrics.json", "classes.json", "predictions.parquet"):
        shutil.copy(old / name, new)
    pipeline.explain(new)
    assert "Evaluating" in capsys.readouterr().err
