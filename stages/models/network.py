"""A run's backbone and model together."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from stages.backbones.backbone import Backbone, Pixels
from stages.backbones.weights import load_weights
from stages.devices import single_core_threads, tensor_cores
from stages.images.encoding import Encoding
from stages.images.geometry import Affine
from stages.images.pixels import CpuBatch, Picture
from stages.images.views import EVAL, plan_view
from stages.models.model import Inference, Model

__all__ = ["Network", "Pixels", "evaluation_view", "load_backbone"]


class Network:
    """In float32, as an exported model is. If `fast`, in the arithmetic that `embed` uses."""

    def __init__(self, run: Path, device: torch.device, fast: bool) -> None:
        self._run, self._fast, self.model = run, fast, Model.load(run, device)
        self.encoding = self.model.card.encoding
        self._n_lanes = torch.get_num_threads() if device.type == "cpu" else 1

    @cached_property
    def backbone(self) -> Backbone:
        device = self.model.device
        backbone = load_backbone(
            self._run, self.encoding, device, None if self._fast else torch.float32
        )
        if not self._fast and device.type == "cpu":
            backbone.speed_up_float32()
        return backbone

    @property
    def batch_size(self) -> int:
        return self.backbone.batch_size * self._n_lanes

    def view(self, pictures: Sequence[Picture]) -> tuple[Pixels, Affine]:
        return evaluation_view(pictures, self.encoding, self.backbone.mean)

    @torch.no_grad()
    def judge(self, pixels: Pixels) -> Inference:
        """With views for every core, each core takes its own, which is faster than sharing them."""
        spread = self._lanes.map if 1 < self._n_lanes <= len(pixels) else map
        pieces = pixels.tensor_split(1 if spread is map else self._n_lanes)
        with tensor_cores():
            cls, patches = map(torch.cat, zip(*spread(self.backbone.embed, pieces), strict=True))
        return self.model(patches, cls)

    @cached_property
    def _lanes(self) -> ThreadPoolExecutor:
        return single_core_threads(self._n_lanes)


def evaluation_view(
    pictures: Sequence[Picture], encoding: Encoding, fill: Float[Tensor, "3 1 1"]
) -> tuple[Pixels, Affine]:
    """That of each photo, on the device of `fill`, and where in the photo it lies."""
    photos = CpuBatch(pictures, fill.device)
    plan = plan_view(EVAL, (), photos.sizes, encoding)
    return photos.render(plan, encoding.size, fill), torch.from_numpy(plan.affine).float()


def load_backbone(
    run: Path, encoding: Encoding, device: torch.device, dtype: torch.dtype | None = None
) -> Backbone:
    """From the run's own copy of the weights if it has one, or else from the hub's."""
    local = run / encoding.weights_file
    weights = load_weights(encoding, local.read_bytes() if local.exists() else None)
    return Backbone(encoding, weights, device, dtype)
