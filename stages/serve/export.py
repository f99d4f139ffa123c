"""Write a run's backbone, head and calibration as one ONNX file."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from cache.errors import PipelineError
from stages.backbones.backbone import Backbone
from stages.console import note
from stages.images.encoding import Size
from stages.images.views import CENTRE_CROP
from stages.models.model import Model
from stages.models.network import Pixels, load_backbone
from stages.serve.outputs import replacing_own

PRODUCER = "pipeline"
OPSET = 18
OUTPUTS = ("scores", "maps", "evidence", "heatmap")


class Graph(nn.Module):
    """What is exported. The novelty bank feeds no output, so the exporter drops it."""

    def __init__(self, backbone: Backbone, model: Model) -> None:
        super().__init__()
        self.backbone, self.model = backbone, model

    def forward(self, pixels: Pixels) -> tuple[Tensor, ...]:
        """The tensors that `outputs` names. docs/predict.md gives their shapes."""
        cls, tokens = self.backbone(pixels)
        inference, head = self.model(tokens, cls), self.model.head
        maps = [
            inference.output.maps.mT,
            inference.output.evidence,
            self.model.heatmaps(inference)[:, 0],
        ]
        if head.task.has_map_for_each_label:
            labels = torch.arange(head.shape.n_classes).expand(pixels.shape[0], -1)
            each = self.model.heatmaps(inference, labels)
            found = head.task.choose(inference.probabilities) & ~head.clean
            maps[2:] = maps[2].maximum((each * found[..., None]).amax(1)), each
        return inference.probabilities, *(values.unflatten(-1, head.shape.grid) for values in maps)

    @property
    def outputs(self) -> list[str]:
        return [*OUTPUTS, *["heatmaps"] * self.model.head.task.has_map_for_each_label]


def export(run: Path, out: Path) -> None:
    if out.suffix.lower() != ".onnx":
        raise PipelineError(f"--out {out} must end in .onnx.")
    with replacing_own(out, _is_ours) as partial:
        cpu = torch.device("cpu")
        model = Model.load(run, cpu)
        graph = Graph(load_backbone(run, model.card.encoding, cpu, torch.float32), model).eval()
        if sum(weight.nbytes for weight in graph.parameters()) > onnx.checker.MAXIMUM_PROTOBUF:
            raise PipelineError(
                f"{model.card.encoding.backbone} is larger than the 2 GB that one ONNX file holds. "
                "Embed with a smaller --backbone."
            )
        note(f"Exporting {run}.")
        proto = _trace(graph, model.card.encoding.size)
        proto.producer_name = PRODUCER
        onnx.helper.set_model_props(proto, _metadata(model))
        partial.write_bytes(proto.SerializeToString())


def _trace(graph: Graph, size: Size) -> onnx.ModelProto:
    with torch.no_grad(), _quiet():
        program = torch.onnx.export(
            graph,
            (
                torch.zeros(2, 3, size.height, size.width),
            ),  # A batch of one would be taken for a constant.
            input_names=["pixels"],
            output_names=graph.outputs,
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for annotated in (proto.graph, *proto.graph.node):  # Stack traces, with this machine's paths.
        del annotated.metadata_props[:]
    return proto


def _metadata(model: Model) -> dict[str, str]:
    encoding = model.card.encoding
    is_cropped = encoding.framing == "centre"
    preprocessing = {
        "pixels": "upright RGB from 0 to 1, not normalised",
        "size": encoding.to_json()["size"],
        "framing": encoding.framing,
        "short_side": int(min(encoding.size) / CENTRE_CROP) if is_cropped else None,
        "interpolation": "bicubic, antialiased",
        **{name: getattr(encoding, name) for name in ("banner", "pixel_range", "page", "bands")},
    }
    return {
        "classes": json.dumps(model.card.classes),
        "preprocessing": json.dumps(preprocessing),
        "task": model.head.task.name,
        "parts": str(model.head.n_parts),
        "backbone": encoding.backbone,
        "checksum": model.checksum,
    }


def _is_ours(path: Path) -> bool:
    """The producer's name is among a file's first fields."""
    with path.open("rb") as file:
        return onnx.ModelProto(producer_name=PRODUCER).SerializeToString() in file.read(32)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own deprecations, which no user can act on."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
