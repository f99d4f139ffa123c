"""How unlike the training data an image is: how far its parts are from the nearest known ones."""

from typing import Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from stages.fit_head.corpus import Corpus
from stages.fit_head.heads import Head, Reading

BANK_IMAGES, LEAST_PER_CLASS = 4096, 16
CONFIDENCE_POWER = 0.25  # Doubt between classes gives away a near relative of a known class.
MOST_NOVEL = 2.0


class Bank(nn.Module):
    """Training images, as `describe` gives them."""

    parts: Float[Tensor, "image width"]

    def __init__(self, parts: Float[Tensor, "image width"]) -> None:
        super().__init__()
        self.register_buffer("parts", parts)

    @classmethod
    @torch.no_grad()
    def fit(cls, head: Head, corpus: Corpus, ids: np.ndarray, device: torch.device) -> Self:
        most = max(LEAST_PER_CLASS, BANK_IMAGES // len(corpus.classes))
        pieces = corpus.views(corpus.some_of_each_class(ids, most), device)
        return cls(torch.cat([describe(head(views.tokens, views.cls)) for _, views in pieces]))

    def forward(
        self, described: Float[Tensor, "batch width"], probabilities: Float[Tensor, "batch class"]
    ) -> Float[Tensor, " batch"]:
        return 1 - (described @ self.parts.T).amax(1) * probabilities.amax(1) ** CONFIDENCE_POWER


def describe(reading: Reading) -> Float[Tensor, "batch width"]:
    """An image's parts in one unit vector, each weighted by its say in the prediction."""
    return F.normalize((reading.say[..., None] * reading.vectors).sum(1), dim=-1)
