"""How unlike the training data an image is: how far it is from the nearest known one."""

from typing import Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from stages.data.features import Features
from stages.models.heads import Head

BANK_IMAGES, MIN_PER_CLASS = 4096, 16
CONFIDENCE_POWER = 0.25  # Doubt between classes gives away a near relative of a known class.
MAX_NOVELTY = 2.0


class Bank(nn.Module):
    """Training images, as `Head.describe` gives them."""

    parts: Float[Tensor, "image width"]

    def __init__(self, parts: Float[Tensor, "image width"]) -> None:
        super().__init__()
        self.register_buffer("parts", parts)

    @classmethod
    @torch.no_grad()
    def fit(cls, head: Head, features: Features, ids: np.ndarray, device: torch.device) -> Self:
        limit = max(MIN_PER_CLASS, BANK_IMAGES // len(features.classes))
        ids = features.some_of_each_class(ids, limit)
        if head.is_described_by_cls:
            return cls(F.normalize(features.class_tokens(ids).to(device), dim=-1))
        pieces = features.views(ids, device)
        return cls(torch.cat([head.describe(head(v.tokens, v.cls), v.cls) for _, v in pieces]))

    def forward(self, described: Float[Tensor, "batch width"]) -> Float[Tensor, " batch"]:
        """The cosine to the nearest."""
        return (described @ self.parts.T).amax(1)


def novelty(nearness: Float[Tensor, " batch"], certainty: Float[Tensor, " batch"]) -> Tensor:
    return 1 - nearness * certainty**CONFIDENCE_POWER
