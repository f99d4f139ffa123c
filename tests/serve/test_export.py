import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import pipeline
from stages.images.pixels import Picture
from stages.models.network import Network, load_backbone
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
    network = Network(run, cpu)
    backbone = load_backbone(run, network.encoding, cpu, torch.float32)
    photos = [Picture.load(tiny.draw_photo(label, 500), network.encoding) for label in tiny.COLOURS]
    for n_photos in (1, 3):
        pixels, _ = network.view(photos[:n_photos])
        inference = network.model(*backbone(pixels)[::-1])
        scores, maps, evidence, heatmap = session.run(None, {"pixels": pixels.numpy()})
        expected = network.model.heatmap(inference)
        np.testing.assert_allclose(heatmap.reshape(n_photos, -1), expected, atol=5e-3)
        np.testing.assert_allclose(scores, inference.probabilities, atol=1e-3)
        np.testing.assert_allclose(
            torch.tensor(maps).flatten(2).mT, inference.output.maps, atol=1e-3
        )
        np.testing.assert_allclose(
            evidence.reshape(n_photos, -1), inference.output.evidence, atol=1e-3
        )

    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == list(tiny.COLOURS)
    assert json.loads(metadata["preprocessing"])["size"] == tiny.SIZE
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]
    bank = network.model.bank.parts.numpy()
    for private in (
        bank[0].tobytes(),
        bank[:, 0].tobytes(),
        str(Path(torch.__file__).parent).encode(),
    ):
        assert private not in file.read_bytes()


def test_another_model_is_not_replaced(tiny_run):
    theirs = onnx.ModelProto(ir_version=9, producer_name="pytorch").SerializeToString()
    Path("model.onnx").write_bytes(theirs)
    with pytest.raises(pipeline.PipelineError, match="left alone"):
        pipeline.export(tiny_run(), out="model.onnx")
    assert Path("model.onnx").read_bytes() == theirs
