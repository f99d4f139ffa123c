import shutil
from dataclasses import replace

import pytest
import torch

import pipeline
from pipeline import Classifier, PipelineError
from stages.backbones.backbone import Backbone
from stages.explanations import explanation, figure
from stages.explanations.parts import claims
from stages.images.edits import keep_patches
from tests import tiny

PHOTO = tiny.draw_photo("red", 500)


def test_a_say_is_what_hiding_the_part_costs(tiny_run):
    classifier = Classifier.load(tiny_run(evidence="object"))
    why, network = classifier.explain(PHOTO), classifier._network
    won = claims(*(torch.tensor(a).flatten(0, 1) for a in (why.maps, why.evidence))) > 0
    view, answer = network.view([why.framed.picture])[0], classifier.classes.index("red")
    assert 1 < len(why.parts) < 10
    for part in why.parts:
        kept = ~won[None, :, part.number - 1].to(view.device)
        hidden = keep_patches(view, kept, why.framed.grid, network.backbone.mean)
        left = network.judge(hidden).probabilities[0, answer]
        fall = torch.tensor(why.prediction.confidence).logit() - left.logit()
        assert part.say == pytest.approx(float(fall), abs=0.01)
    warmth = [why.support[won[:, part.number - 1]].mean() for part in why.parts]
    assert warmth[0] > 2 * warmth[-1]


def test_where_no_part_is_missed_the_heatmap_is_the_heads_own_and_says_so(tiny_run, monkeypatch):
    def barely_changed(network, picture, regions):
        logits = network.judge(network.view([picture])[0]).output.logits.cpu()
        return logits.expand(len(regions), -1) * 0.999, torch.ones(len(regions))

    classifier = Classifier.load(tiny_run(evidence="object"))
    network = classifier._network
    assert "any one part" not in figure.legend(classifier.explain(PHOTO).panels((64, 64)))
    monkeypatch.setattr(explanation, "logits_without", barely_changed)
    why = classifier.explain(PHOTO)
    own = network.model.heatmap(network.judge(network.view([why.framed.picture])[0]))[0].cpu()
    torch.testing.assert_close(why.support, own, atol=0.01, rtol=0)
    assert "any one part" in figure.legend(why.panels((64, 64)))
    assert not any(figure.support_shares(why.parts))


def test_a_finding_too_faint_for_evidence_keeps_its_answer_and_says_why(tiny_run):
    classifier = Classifier.load(tiny_run(clean_class="green"))
    model, found = classifier._network.model, []
    strength = classifier.explain(PHOTO).prediction.confidence
    for bar in (strength - 1e-3, strength + 1e-3):
        model.card = replace(model.card, evidence_threshold=bar)
        why = classifier.explain(PHOTO)
        legend = figure.legend(why.panels((64, 64)))
        found.append((why.prediction.label, why.evidence.any(), "as high as this" in legend))
    assert found == [("red", True, False), ("red", False, True)]


def test_explaining_takes_at_most_ten_passes_and_predicting_one(tiny_run, monkeypatch):
    classifier = Classifier.load(tiny_run(evidence="texture", parts=24))
    passes, embed = [], Backbone.embed
    monkeypatch.setattr(
        Backbone, "embed", lambda b, views: passes.append(len(views)) or embed(b, views)
    )
    classifier.predict(PHOTO)
    assert sum(passes) == 1
    assert len(classifier.explain(PHOTO).parts) > 9 and sum(passes) == 1 + 10


def test_the_answer_is_contrasted_with_the_runner_up_or_a_named_class(tiny_run, monkeypatch):
    monkeypatch.setattr(explanation, "MIN_LEAD", -torch.inf)  # No one piece of a disc decides.
    run = shutil.copytree(tiny_run(evidence="object"), "run")
    pipeline.explain(run)
    classifier = Classifier.load(run)
    answer, second, third = classifier.predict(PHOTO).top_labels
    for versus, rival in ((None, second), (third.upper(), third), (answer, second)):
        contrast = classifier.explain(PHOTO, versus=versus).contrast
        assert (contrast.label, contrast.rival) == (answer, rival)
        assert contrast.exemplars and contrast.rival_exemplars
    monkeypatch.setattr(explanation, "MIN_LEAD", torch.inf)
    assert classifier.explain(PHOTO).contrast is None
    with pytest.raises(PipelineError, match="--versus mauve is not a class"):
        classifier.explain(PHOTO, versus="mauve")
