"""How unlike the training data an image is: how far its parts are from the nearest known ones."""

from typing import Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from stages.data.features import Features
from stages.models.heads import Head, HeadOutput

BANK_IMAGES, MIN_PER_CLASS = 4096, 16
CONFIDENCE_POWER = 0.25  # Doubt between classes gives away a near relative of a known class.
MAX_NOVELTY = 2.0


class Bank(nn.Module):
    """Training images, as `describe` gives them."""

    parts: Float[Tensor, "image width"]

    def __init__(self, parts: Float[Tensor, "image width"]) -> None:
        super().__init__()
        self.register_buffer("parts", parts)

    @classmethod
    @torch.no_grad()
    def fit(cls, head: Head, features: Features, ids: np.ndarray, device: torch.device) -> Self:
        limit = max(MIN_PER_CLASS, BANK_IMAGES // len(features.classes))
        pieces = features.views(features.some_of_each_class(ids, limit), device)
        return cls(torch.cat([describe(head(views.tokens, views.cls)) for _, views in pieces]))

    def forward(
        self, described: Float[Tensor, "batch width"], certainty: Float[Tensor, " batch"]
    ) -> Float[Tensor, " batch"]:
        return 1 - (described @ self.parts.T).amax(1) * certainty**CONFIDENCE_POWER


def describe(output: HeadOutput) -> Float[Tensor, "batch width"]:
    """An image's parts in one unit vector, each weighted by its weight in the prediction."""
    return F.normalize((output.weights[..., None] * output.vectors).sum(1), dim=-1)
