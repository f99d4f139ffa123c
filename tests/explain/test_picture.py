from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import pipeline
from stages.explanations import figure, lettering
from stages.explanations.reading import CLOSE_CALL, UNSURE, Reading
from stages.models.prediction import Prediction
from stages.models.tasks import TASKS
from tests import tiny


def read(task, chances, n_given=1, novelty=0.1, unsure=False):
    names = list("abc")
    prediction = Prediction(None, "a", chances[0], novelty, unsure, names, chances, names[:n_given])
    head, card = SimpleNamespace(task=TASKS[task]), SimpleNamespace(novelty_threshold=0.5)
    return Reading.of(prediction, SimpleNamespace(head=head, card=card))


@pytest.mark.parametrize(
    ("task", "chances", "n_given", "contested"),
    [
        ("single", [0.49, 0.48, 0.03], 1, "a 49%, b 48%"),
        ("single", [0.49, 0.1, 0.1], 1, None),
        ("several", [0.95, 0.93, 0.1], 2, None),
        ("several", [0.95, 0.45, 0.1], 1, "b 45%"),
        ("several", [0.95, 0.55, 0.1], 2, "b 55%"),
    ],
)
def test_a_close_call_is_one_that_could_easily_change(task, chances, n_given, contested):
    reason = read(task, chances, n_given).cautions.get(CLOSE_CALL)
    assert (reason and reason.partition(": ")[2].rstrip(".")) == contested


def test_unsure_comes_with_its_reason():
    sure = [0.999, 0.001, 0.0]
    assert read("single", sure) == Reading("a >99%", "", {})
    assert "unlike" in read("single", sure, novelty=0.9, unsure=True).cautions[UNSURE]
    assert "no place" in read("single", sure, unsure=True).cautions[UNSURE]


def ink(text):
    sheet = Image.new("L", (300, 60), "white")
    lettering.write(sheet, (0, 0), text, 40, "black")
    return np.asarray(sheet) < 128


@pytest.mark.parametrize(
    "letters", ["红鸥", "カワ", "까치", "कख", "মন", "மல", "นก", "ንስ", "عص", "דר"]
)
def test_letters_of_any_script_are_drawn_and_not_boxes(letters):
    """The box that stands for a missing letter is the same for all of a script."""
    assert (ink(letters[0]) != ink(letters[1])).any()


def test_hebrew_runs_from_right_to_left():
    first, both = ink("ל"), ink("לי")  # Only the first of these letters rises above the line.
    top = first.any(1).argmax()
    assert both[top].argmax() > first[top].argmax() + 4


def test_long_names_wrap_and_say_where_they_are_cut():
    lines = lettering.wrap("long_name_" * 30 + "\n\udcff", 40, 280, most=2)
    assert len(lines) == 2 and lines[0].endswith("_") and lines[1].endswith("…")
    assert not any(ink(line)[:, 280:].any() for line in lines)


def test_the_picture_names_the_file_and_the_label_when_known(tiny_run, tmp_path, monkeypatch):
    tiny.save_photos(tmp_path, [500], ["red"])
    explanation = pipeline.Classifier.load(tiny_run()).explain(tmp_path / "red" / "500.jpg", 1)
    written = []
    monkeypatch.setattr(figure, "write", lambda _, at, text, *style: written.append(text))

    def words(explanation, *label):
        written.clear()
        explanation.picture(*label)
        return set(written)

    assert {"500.jpg", "Label, by its folder: red", "Weak", "Strong"} <= words(explanation)
    assert "True label: blue" in words(explanation, "blue")
    assert not any("abel" in line for line in words(replace(explanation, filed_under=None)))
