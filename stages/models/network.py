"""A run's backbone and model together, giving photos the answers that their cache would."""

from collections.abc import Sequence
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from cache.quantisers import QUANTISERS
from stages.backbones.backbone import Backbone
from stages.backbones.weights import load_weights
from stages.devices import tensor_cores
from stages.images.encoding import Encoding
from stages.images.geometry import Affine
from stages.images.pixels import PhotoBatch, Picture
from stages.images.views import EVAL, plan_view
from stages.models.model import Inference, Model

Pixels = Float[Tensor, "batch 3 height width"]


class Network:
    def __init__(self, run: Path, device: torch.device) -> None:
        self.model = Model.load(run, device)
        self.encoding = self.model.card.encoding
        self.backbone = load_backbone(run, self.encoding, device)
        self._quantiser = QUANTISERS[self.model.card.storage]

    def view(self, pictures: Sequence[Picture]) -> tuple[Pixels, Affine]:
        """The evaluation view of each photo, and where in the photo it lies."""
        photos = PhotoBatch(pictures, self.backbone.device)
        plan = plan_view(EVAL, (), photos.sizes, self.encoding)
        pixels = photos.render(plan, self.encoding.size, self.backbone.mean)
        return pixels, torch.from_numpy(plan.affine).float()

    @torch.no_grad()
    def judge(self, pixels: Pixels) -> Inference:
        """Tokens are rounded as the cache stores them, because that is what the head learnt on."""
        with tensor_cores():
            cls, patches = self.backbone.embed(pixels)
        tokens = self._quantiser.decode(self._quantiser.encode(patches), torch.float32)
        return self.model(tokens, cls.half().float())


def load_backbone(
    run: Path, encoding: Encoding, device: torch.device, dtype: torch.dtype | None = None
) -> Backbone:
    """From the run's own copy of the weights if it has one, or else from the hub's."""
    local = run / encoding.weights_file
    weights = load_weights(encoding, local.read_bytes() if local.exists() else None)
    return Backbone(encoding, weights, device, dtype)
