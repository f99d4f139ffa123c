"""How unlike the training data an image is: how far its parts are from the nearest known ones."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from stages.fit_head.corpus import Corpus
from stages.fit_head.heads import Head, Reading

BANK_IMAGES, LEAST_PER_CLASS = 4096, 16
FAMILIAR_SHARE = 0.98  # Of held-out images, below the threshold.
LEAST_HELD_OUT = 10


class Bank(nn.Module):
    parts: Float[Tensor, "image width"]

    def __init__(self, parts: Float[Tensor, "image width"]) -> None:
        super().__init__()
        self.register_buffer("parts", parts)

    def forward(self, reading: Reading, tokens: Tensor) -> Float[Tensor, " batch"]:
        return 1 - (describe(reading) @ self.parts.T).amax(1)


def describe(reading: Reading) -> Float[Tensor, "batch width"]:
    """An image's parts in one unit vector, each weighted by its say in the prediction."""
    return F.normalize((reading.say[..., None] * reading.vectors).sum(1), dim=-1)


@torch.no_grad()
def fit_bank(
    head: Head, corpus: Corpus, held_out: np.ndarray, device: torch.device
) -> tuple[Bank, float]:
    """Return a bank of training images, and the novelty above which an image is unfamiliar."""

    def described(ids: np.ndarray) -> Tensor:
        return torch.cat([describe(head(v.tokens, v.cls)) for _, v in corpus.views(ids, device)])

    ids = corpus.some_of_each_class(max(LEAST_PER_CLASS, BANK_IMAGES // len(corpus.classes)))
    parts = described(ids)
    if len(held_out) >= LEAST_HELD_OUT:
        nearness = described(held_out) @ parts[torch.from_numpy(~np.isin(ids, held_out))].T
    else:
        nearness = (parts @ parts.T).fill_diagonal_(-1)
    return Bank(parts), float((1 - nearness.amax(1)).quantile(FAMILIAR_SHARE))
