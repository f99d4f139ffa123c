import io
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import pipeline
from pipeline import Classifier, PipelineError
from tests import tiny


@pytest.fixture(scope="module")
def classifier(tiny_run):
    return Classifier.load(tiny_run())


@pytest.mark.parametrize(
    ("head", "storage", "framing"),
    [("comfe", "int8", "whole"), ("pdiscoformer", "int4", "centre"), ("linear", "fp16", "whole")],
)
def test_predictions_agree_with_evaluate(tiny_photos, tiny_settings, head, storage, framing):
    pipeline.embed(tiny_photos, storage=storage, framing=framing, views=1, **tiny_settings)
    run = pipeline.fit_head(head=head, epochs=20, batch_size=16, folds=0)
    pipeline.evaluate(run)
    rows = pq.read_table(run / "predictions.parquet").to_pylist()
    found = Classifier.load(run).predict([tiny_photos / row["path"] for row in rows])
    assert [p.label for p in found] == [row["predicted"] for row in rows]
    for name in ("confidence", "novelty"):
        expected = [row[name] for row in rows]
        assert [getattr(p, name) for p in found] == pytest.approx(expected, abs=0.02)


def test_paths_images_and_arrays_give_one_answer(classifier):
    photo = tiny.draw_photo("red", 500)
    photo.save("red.png")
    array = np.asarray(photo)
    alone = classifier.predict("red.png")
    others = classifier.predict([photo, array, array / 255, np.stack([array, array])])
    assert (alone.path, alone.label, alone.top_labels[0]) == ("red.png", "red", "red")
    assert [p.path for p in others] == [None] * 5
    assert [p.confidence for p in others] == pytest.approx([alone.confidence] * 5, abs=5e-3)
    assert classifier.predict([]) == []


@pytest.mark.parametrize(
    ("photo", "message"),
    [
        (np.zeros((3, 50, 50), np.uint8), "not a photo"),
        (np.full((50, 50, 3), 200.0), "from 0 to 1"),
        (7, "not int"),
        ("missing.jpg", "missing.jpg cannot be read"),
    ],
)
def test_what_is_not_a_photo_is_refused(classifier, photo, message):
    with pytest.raises(PipelineError, match=message):
        classifier.predict(photo)


def test_an_endless_stream_is_read_only_a_little_ahead(classifier):
    def endless():
        while True:
            taken.append(None)
            yield Image.new("RGB", (8, 8))

    taken = []
    assert next(classifier.predict_each(endless())).label in classifier.classes
    assert len(taken) < 20_000


def test_a_run_explains_wherever_it_is_copied(tmp_path, tiny_photos, tiny_settings):
    photos = shutil.copytree(tiny_photos, tmp_path / "photos")
    pipeline.embed(photos, views=1, **tiny_settings)
    pipeline.explain(pipeline.fit_head(out="run", epochs=20, batch_size=16))
    moved = shutil.move("run", tmp_path / "elsewhere")
    shutil.rmtree(photos)
    shutil.rmtree("features")

    explanation = Classifier.load(moved).explain(tiny.draw_photo("blue", 500))
    assert explanation.prediction.label == "blue"
    assert explanation.parts and all(part.exemplars for part in explanation.parts)
    assert Image.open(io.BytesIO(explanation._repr_png_())).size == explanation.picture().size

    shutil.rmtree(moved / "exemplars")
    bare = Classifier.load(moved).explain(tiny.draw_photo("blue", 500))
    assert [(p.number, p.exemplars) for p in bare.parts] == [
        (p.number, []) for p in explanation.parts
    ]


def test_the_linear_head_says_that_it_cannot_explain(tiny_run):
    with pytest.raises(PipelineError, match="no parts"):
        Classifier.load(tiny_run(head="linear")).explain(tiny.draw_photo("red", 1))
