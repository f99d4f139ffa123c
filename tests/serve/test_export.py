import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import pipeline
from stages.models.model import Model
from tests import tiny


@pytest.mark.parametrize(
    "settings",
    [{}, {"head": "comfe", "recipe": "paper"}, {"head": "pdiscoformer"}, {"head": "linear"}],
    ids=str,
)
def test_onnxruntime_agrees_with_pytorch(tiny_run, settings):
    run, cpu = tiny_run(**settings), torch.device("cpu")
    Path("model.onnx").write_bytes(
        onnx.ModelProto(ir_version=9, producer_name="pipeline").SerializeToString()
    )
    file = pipeline.export(run, out="model.onnx")
    session = onnxruntime.InferenceSession(file)
    classifier, model = pipeline.Classifier.load(run), Model.load(run, cpu)
    photos = [tiny.draw_photo(label, 500) for label in ("red", "blue", "yellow")]
    for some in (photos[:1], photos):
        views = np.stack([photo.resize((tiny.SIZE, tiny.SIZE)) for photo in some])
        pixels = views.transpose(0, 3, 1, 2).astype(np.float32) / 255
        scores, maps, evidence, heatmap, labels, novelty, unsure = session.run(
            None, {"pixels": pixels}
        )
        answers = classifier.predict(some)
        np.testing.assert_allclose(scores.max(1), [a.confidence for a in answers], atol=0.01)
        np.testing.assert_allclose(novelty, [a.novelty for a in answers], atol=0.01)
        assert unsure.tolist() == [a.unsure for a in answers]
        assert [classifier.classes[n] for n in labels.argmax(1)] == [a.label for a in answers]
        inference = classifier._network.judge(torch.tensor(pixels))
        for found, expected in (
            (heatmap, model.heatmap(inference)),
            (maps, inference.output.maps.mT),
            (evidence, inference.output.evidence),
        ):
            np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=5e-3)

    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == list(tiny.COLOURS)
    assert json.loads(metadata["preprocessing"])["size"] == tiny.SIZE
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]
    assert str(Path(torch.__file__).parent).encode() not in file.read_bytes()


def test_without_novelty_the_file_holds_nothing_of_the_training_photos(tiny_run):
    run = tiny_run(head="linear")
    bank = Model.load(run, torch.device("cpu")).bank.parts.numpy()
    for novelty in (True, False):
        written = pipeline.export(run, out="model.onnx", novelty=novelty).read_bytes()
        assert any(row.tobytes() in written for row in (bank[0], bank[:, 0])) == novelty


def test_another_model_is_not_replaced(tiny_run):
    theirs = onnx.ModelProto(ir_version=9, producer_name="pytorch").SerializeToString()
    Path("model.onnx").write_bytes(theirs)
    with pytest.raises(pipeline.PipelineError, match="left alone"):
        pipeline.export(tiny_run(), out="model.onnx")
    assert Path("model.onnx").read_bytes() == theirs
