"""Write a run's backbone, head and calibration as one ONNX file."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import onnx
import torch
from PIL import Image
from torch import Tensor, nn

from cache.errors import PipelineError
from stages.backbones.backbone import Backbone
from stages.console import note
from stages.images import ignore
from stages.images.encoding import Encoding, Size
from stages.images.pixels import Picture
from stages.images.views import CENTRE_CROP
from stages.images.working import working_size
from stages.models.model import Model
from stages.models.network import Pixels, evaluation_view, load_backbone
from stages.serve.outputs import replacing_own

PRODUCER = "pipeline"
OPSET = 18
MAPS, DECISIONS = ("scores", "maps", "evidence", "heatmap"), ("labels", "novelty", "unsure")


class Graph(nn.Module):
    """What is exported. If the novelty bank feeds no output, the exporter drops it."""

    def __init__(self, backbone: Backbone, model: Model, with_novelty: bool) -> None:
        super().__init__()
        self.backbone, self.model = backbone, model
        self.decisions = DECISIONS[: None if with_novelty else 1]
        self.painted = _painted(model.card.encoding)

    def forward(self, pixels: Pixels) -> tuple[Tensor, ...]:
        """The tensors that `outputs` names. docs/predict.md gives their shapes."""
        if self.painted is not None:
            black, white = self.painted
            pixels = black + (white - black) * pixels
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
            found = inference.chosen & ~head.clean
            maps[2:] = maps[2].maximum((each * found[..., None]).amax(1)), each
        laid_out = (values.unflatten(-1, head.shape.grid) for values in maps)
        decisions = inference.chosen, inference.novelty, inference.unsure
        return inference.probabilities, *laid_out, *decisions[: len(self.decisions)]

    @property
    def outputs(self) -> list[str]:
        return [*MAPS, *["heatmaps"] * self.model.head.task.has_map_for_each_label, *self.decisions]


def export(run: Path, out: Path, with_novelty: bool) -> None:
    if out.suffix.lower() != ".onnx":
        raise PipelineError(f"--out {out} must end in .onnx.")
    with replacing_own(out, _is_ours) as partial:
        cpu = torch.device("cpu")
        model = Model.load(run, cpu)
        graph = Graph(
            load_backbone(run, model.card.encoding, cpu, torch.float32), model, with_novelty
        ).eval()
        if sum(weight.nbytes for weight in graph.parameters()) > onnx.checker.MAXIMUM_PROTOBUF:
            raise PipelineError(
                f"{model.card.encoding.backbone} is larger than the 2 GB that one ONNX file holds. "
                "Embed with a smaller --backbone."
            )
        note(f"Exporting {run}.")
        if with_novelty:
            note(
                f"To tell novelty, the file holds a vector for each of {len(model.bank.parts):,} "
                "training photos. --no-novelty leaves them out."
            )
        model.card.note_if_uncalibrated()
        proto = _trace(graph, model.card.encoding.size)
        proto.producer_name = PRODUCER
        onnx.helper.set_model_props(proto, _metadata(model))
        partial.write_bytes(proto.SerializeToString())


def _painted(encoding: Encoding) -> Pixels | None:
    """The views of a black and of a white photo. They agree where a region is ignored."""
    if not encoding.ignore:
        return None
    size = ignore.unpack(encoding.ignore).size
    pictures = [
        Picture.load(Image.new("RGB", size, shade), encoding) for shade in ("black", "white")
    ]
    return evaluation_view(pictures, replace(encoding, banner=0), torch.zeros(3, 1, 1))[0]


def _trace(graph: Graph, size: Size) -> onnx.ModelProto:
    example = torch.zeros(2, 3, size.height, size.width)  # A batch size of 1 would become fixed.
    with torch.no_grad(), _quiet():
        program = torch.onnx.export(
            graph,
            (example,),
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
        "working_size": working_size(encoding),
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
        "thresholds": json.dumps(list(map(asdict, model.thresholds))),
        "caveat": model.card.calibration_caveat or "",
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
