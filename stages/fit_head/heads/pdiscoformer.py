"""PDiscoFormer, and its predecessor PDiscoNet: patches go to the nearest part, and parts vote."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from stages.fit_head import losses
from stages.fit_head.corpus import Views
from stages.fit_head.heads.base import Head, Reading, Shape, Terms, full_precision
from stages.fit_head.recipes import Recipe

PROTOTYPE_RATE = 0.1


class PDiscoFormer(Head):
    def __init__(self, recipe: Recipe, shape: Shape) -> None:
        super().__init__(recipe, shape)
        size = (recipe.parts + 1, shape.width)  # The background comes last.
        self.prototypes = nn.Parameter(torch.empty(size).uniform_(-1, 1) * shape.width**-0.5)
        self.modulate = nn.LayerNorm(list(size)) if recipe.layer_norm else _Scale(size)
        self.classifier = nn.Linear(shape.width, shape.n_classes, bias=False)

    def forward(
        self, tokens: Float[Tensor, "batch patch width"], cls: Float[Tensor, "batch width"]
    ) -> Reading:
        reading, _ = self._read(tokens)
        # Logits grow with the object's area, which no single temperature can calibrate away.
        spread = reading.logits.std(1, keepdim=True).clamp_min(losses.TINY)
        return reading._replace(logits=reading.logits / spread.sqrt())

    def terms(self, views: Views, labels: Int[Tensor, " batch"]) -> Terms:
        reading, pooled = self._read(views.tokens)
        maps, parts = reading.maps, reading.maps[..., :-1]
        prior = self.priors(views.tokens) if self.recipe.needs_priors else None
        return {
            "classification": lambda: F.cross_entropy(
                reading.logits, labels, label_smoothing=self.recipe.label_smoothing
            ),
            "presence": lambda: losses.presence(parts),
            "background_presence": lambda: losses.background_presence(maps[..., -1:]),
            "total_variation": lambda: losses.total_variation(maps),
            "entropy": lambda: losses.entropy(maps),
            "concentration": lambda: losses.concentration(parts),
            "equivariance": lambda: losses.equivariance(parts, views.affine),
            "orthogonality": lambda: losses.orthogonality(
                reading.vectors if self.recipe.layer_norm else pooled
            ),
            **({} if prior is None else self.priors.terms(parts, prior, labels)),
        }

    def parameter_groups(self) -> list[dict[str, Any]]:
        others = [p for p in self.parameters() if p is not self.prototypes]
        return [
            {"params": [self.prototypes], "rate": PROTOTYPE_RATE},
            {"params": others, "rate": 1},
        ]

    def _read(self, tokens: Tensor) -> tuple[Reading, Float[Tensor, "batch part width"]]:
        with full_precision(tokens):
            patches = tokens.float()
            # Minus the squared distance, less the patch's own norm, which the softmax cancels.
            nearness = 2 * patches @ self.prototypes.T - self.prototypes.square().sum(-1)
            if self.training and self.recipe.gumbel:
                nearness = nearness - (-torch.rand_like(nearness).clamp_min(1e-9).log()).log()
            maps = nearness.softmax(-1)
            pooled = maps.mT @ patches / patches.shape[1]
            vectors = self.modulate(pooled)
            scores = self.classifier(vectors)
            kept = F.dropout(torch.ones_like(scores[:, :-1, 0]), self.recipe.dropout, self.training)
            say = F.pad(kept / self.recipe.parts, (0, 1))
            logits = (say[..., None] * scores).sum(1)
        return Reading(logits, maps, 1 - maps[..., -1], scores.softmax(-1), say, vectors), pooled


class _Scale(nn.Module):
    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))

    def forward(self, vectors: Float[Tensor, "batch part width"]) -> Tensor:
        return vectors * self.weight
