"""Score every patch for every class, so that one patch can decide a photo."""

import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from stages.data.features import Features, Tokens
from stages.models.clean import MAX_TOKENS, Distance
from stages.models.heads.sample import PatchSample

HIDDEN = 128
CENTRING = 0.75  # How much of a photo's mean token is taken off. Tokens carry their context.
CONTEXT_NOISE = 0.5  # In training, how much of another photo's is taken off too.
DROPOUT = 0.3  # Of channels, alike in all of a photo's patches.
DISTANCE_GAIN = 4.0  # Logits for each unit of log squared distance.


class PatchScores(NamedTuple):
    logits: Float[Tensor, "batch class patch"]
    prior: Float[Tensor, "batch patch"]  # The part of them that is not learnt.
    sample: PatchSample | None  # The patches that were read, if not all were.

    def pooled(self) -> Float[Tensor, "batch class"]:
        """A soft maximum: the logarithm of the mean of the exponentials."""
        return self.logits.logsumexp(-1) - math.log(self.logits.shape[-1])


class PatchScorer(nn.Module):
    mean: Float[Tensor, " width"]
    std: Float[Tensor, " width"]

    def __init__(self, width: int, n_classes: int, is_relative: bool) -> None:
        """A relative scorer looks for what stands out from the rest of its photo."""
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))
        self.hidden, self.classify = nn.Linear(width, HIDDEN), nn.Linear(HIDDEN, n_classes)
        self.distance = Distance(width) if is_relative else None

    def fit(self, features: Features, ordinary: np.ndarray) -> None:
        """Distances are from the images `ordinary`: the clean ones, or failing those, any."""
        device, limit = self.mean.device, max(8, MAX_TOKENS // features.grid.n_patches)
        tokens = features.tokens(features.ids("train")[: limit // 2], device)
        self.mean, self.std = tokens.mean((0, 1)), tokens.flatten(0, 1).std(0).clamp_min(1e-6)
        if self.distance:
            views = features.training_views[:2]
            self.distance.fit(
                torch.cat(
                    [
                        features.tokens(ordinary[: limit // len(views)], device, view)
                        for view in views
                    ]
                )
            )

    def forward(
        self,
        tokens: Tokens,
        prior: Float[Tensor, "batch patch"],
        distances: Float[Tensor, "batch patch"] | None = None,
        from_sample: bool = False,
    ) -> PatchScores:
        """`distances` spares computing them, if they are known."""
        centre = self.mean
        if self.distance:
            context = tokens.sum(1, keepdim=True).float() / tokens.shape[1] - self.mean
            centre = (
                centre + CENTRING * context + CONTEXT_NOISE * self.training * context.roll(1, 0)
            )
            distances = self.distance(tokens) if distances is None else distances
            prior = prior + DISTANCE_GAIN * (distances - distances.mean(1, keepdim=True))
        sample = PatchSample(tokens, prior) if from_sample else None
        read = sample.tokens if sample else tokens
        scale = F.dropout(1 / self.std.expand_as(read[:, :1]), DROPOUT, self.training)
        standard = torch.addcmul((-centre * scale).to(read.dtype), read, scale.to(read.dtype))
        learnt = self.classify(self.hidden(standard).relu_()).mT.float()
        learnt = sample.spread(learnt) if sample else learnt
        return PatchScores(learnt + prior[:, None], prior, sample)
