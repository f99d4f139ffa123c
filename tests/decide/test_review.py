import csv
from pathlib import Path

import pytest
import torch

import pipeline
from stages.decide.next_labels import herd
from stages.embed.embedder import Embedder
from stages.explanations.exemplars import Exemplars
from stages.models.model import Model
from tests import tiny

WRONG = {"photos/red/0.jpg": "=blue", "photos/blue/1.jpg": "green"}
FIT = {"out": "run", "epochs": 20, "batch_size": 16}


def write_table(labels):
    with Path("table.csv").open("w", newline="") as file:
        rows = [
            (path, label, "test" if "/2" in path else "train") for path, label in labels.items()
        ]
        csv.writer(file).writerows([("path", "label", "split"), *rows])


@pytest.fixture
def labels(tiny_settings):
    photos = sorted(tiny.save_photos(Path("photos"), range(20)).glob("*/*.jpg"))
    labels = {
        p.as_posix(): p.parent.name.replace("blue", "=blue") * (int(p.stem) < 16) for p in photos
    }
    write_table(labels | WRONG)
    pipeline.embed("table.csv", **tiny_settings | {"views": 0, "probes": 0})
    return labels


def test_wrong_labels_come_first_and_are_no_exemplars(labels):
    run = pipeline.fit_head(**FIT)
    errors = pipeline.review(run).label_errors
    assert {row["path"]: row["suggested"] for row in errors[:2]} == {p: labels[p] for p in WRONG}
    assert all(row["suggested"] != row["label"] for row in errors)
    assert all(row["probability"] > row["label_probability"] for row in errors)
    assert '"\'=blue"' in (run / "label-errors.csv").read_text("utf-8-sig")

    pipeline.explain(run)
    model = Model.load(run, torch.device("cpu"))
    shown = model.open_features().images["path"].take(Exemplars.load(run, model.checksum).index.ids)
    assert len(shown) and not set(shown.to_pylist()) & set(WRONG)


def test_a_round_of_labelling_embeds_nothing_and_loses_no_edit(labels, tiny_settings, monkeypatch):
    run = pipeline.fit_head(head="linear", **FIT)
    asked = [row["path"] for row in pipeline.review(run, next=5).label_next]
    assert len(set(asked)) == 5 and not any(labels[path] for path in asked)
    edited = (run / "label-next.csv").read_bytes() + b"my notes\n"
    (run / "label-next.csv").write_bytes(edited)

    write_table(labels | dict.fromkeys(asked, "red"))
    monkeypatch.setattr(Embedder, "run", lambda *_: pytest.fail("A photo was embedded again."))
    pipeline.embed("table.csv", **tiny_settings | {"views": 0, "probes": 0})
    pipeline.fit_head(head="linear", **FIT)
    for _ in range(2):
        again = [row["path"] for row in pipeline.review(run).label_next]
    assert len(again) == 12 - 5 and not set(again) & set(asked)
    assert [path.read_bytes() for path in run.glob("*-edited-*")] == [edited]


def test_a_burst_of_doubtful_frames_is_asked_for_once():
    vectors = torch.eye(6)[[0, 0, 0, 1, 2, 3]]
    doubt = torch.tensor([0.9, 1.0, 0.9, 0.3, 0.5, 0.1])
    assert herd(vectors, doubt, torch.eye(6)[4:], 4) == [1, 4, 3, 5]


def test_a_crowd_comes_before_an_oddity_unless_one_of_it_has_a_label():
    vectors, doubt = torch.eye(6)[[0, 1, 1, 1]], torch.tensor([1.0, 0.5, 0.6, 0.5])
    assert herd(vectors, doubt, torch.eye(6)[2:], 2) == [2, 0]
    assert herd(vectors, doubt, torch.eye(6)[1:], 1) == [0]


@pytest.mark.parametrize("seed", range(5))
def test_each_photo_is_the_best_once_those_before_it_have_labels(seed):
    random = torch.Generator().manual_seed(seed)
    vectors, labelled = torch.randn(45, 4, generator=random).split(40)
    doubt = torch.rand(40, generator=random)
    order = herd(vectors, doubt, labelled, 100)
    assert sorted(order) == list(range(40))
    every = torch.cat([vectors, labelled])
    units = torch.nn.functional.normalize(every - every.mean(0))
    likeness = (units @ units[:40].T).clamp_min(0) ** 3

    def coverage(taken):
        return likeness[[*taken, *range(40, 45)]].amax(0) @ doubt

    for n in range(10):
        assert max(range(40), key=lambda at: coverage([*order[:n], at])) == order[n]
