"""PDiscoFormer, and its predecessor PDiscoNet: patches go to the nearest part, and parts vote."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from cache.errors import PipelineError
from stages.data.features import Features, Tokens, Views
from stages.models import losses
from stages.models.grounding import GroundedRecipe, check_grounds, ground
from stages.models.heads import register
from stages.models.heads.base import Head, HeadOutput, Shape, full_precision
from stages.models.losses import Terms
from stages.models.priors import PRIOR_TERMS, Priors
from stages.models.tasks import Targets, Task
from stages.settings import flag, setting

PROTOTYPE_RATE = 0.1


@dataclass(frozen=True, kw_only=True)
class PDiscoRecipe(GroundedRecipe):
    parts: int = setting(8, "Parts to find.", min=1, max=64)
    dropout: float = setting(0.3, "Of whole parts.", min=0, max=0.9)
    label_smoothing: float = setting(0.0, "Of the class targets.", min=0, max=0.99)
    gumbel: bool = True
    layer_norm: bool = True

    @property
    def is_grounded(self) -> bool:
        return any(term in self.loss_weights for term in PRIOR_TERMS)


_SHARED = dict.fromkeys(("classification", "presence", "orthogonality", "equivariance"), 1.0)
PAPER = PDiscoRecipe(
    head="pdiscoformer",
    name="paper",
    loss_weights=_SHARED | {"total_variation": 1.0, "background_presence": 2.0, "entropy": 1.0},
    epochs=28,
    batch_size=32,
    learning_rate=1.414e-2,
    schedule="halving",
    weight_decay=0.0,
    clip=2.0,
)
GROUNDED = replace(
    PAPER,
    name="grounded",
    loss_weights=PAPER.loss_weights | dict.fromkeys(PRIOR_TERMS, 2.0),
    epochs=12,
    learning_rate=2e-2,
    schedule="cosine",
    weight_decay=0.1,
    label_smoothing=0.1,
)
PDISCONET = replace(
    PAPER,
    name="pdisconet",
    loss_weights=_SHARED | {"concentration": 1000.0},
    gumbel=False,
    layer_norm=False,
)


@register(GROUNDED, default=True)
@register(PAPER)
@register(PDISCONET)
class PDiscoFormer(Head):
    TERMS, PAIRED_TERMS = (*GROUNDED.loss_weights, "concentration"), ("equivariance",)
    recipe: PDiscoRecipe
    repays_bf16 = False

    def __init__(self, recipe: PDiscoRecipe, shape: Shape, task: Task) -> None:
        super().__init__(recipe, shape, task)
        self.n_parts = recipe.parts
        self.priors = (
            Priors(shape.width, recipe.parts, shape.grid, recipe) if recipe.is_grounded else None
        )
        size = (recipe.parts + 1, shape.width)  # The background comes last.
        self.prototypes = nn.Parameter(torch.empty(size).uniform_(-1, 1) * shape.width**-0.5)
        self.modulate = nn.LayerNorm(list(size)) if recipe.layer_norm else _Scale(size)
        self.classifier = nn.Linear(shape.width, shape.n_classes, bias=False)

    @classmethod
    def adapt(
        cls, recipe: PDiscoRecipe, features: Features, given: Container[str], device: torch.device
    ) -> PDiscoRecipe:
        if recipe.is_grounded:
            return ground(recipe, features, device)
        if idle := [
            name for name in ("clean_class", "clean", "masks", "evidence") if name in given
        ]:
            raise PipelineError(f"{flag(idle[0])} applies only to grounded recipes. Leave it out.")
        return recipe

    def prepare(self, features: Features) -> None:
        if self.recipe.clean_class is not None:
            self.clean[features.classes.index(self.recipe.clean_class)] = True
        if self.priors:
            check_grounds(self.recipe, features)
            self.priors.fit(features)

    def forward(self, tokens: Tokens, cls: Float[Tensor, "batch width"]) -> HeadOutput:
        output, _ = self._read(tokens)
        # Logits grow with the object's area, which no single temperature can calibrate away.
        spread = output.logits.std(1, keepdim=True).clamp_min(losses.TINY)
        return output._replace(logits=output.logits / spread.sqrt())

    def terms(self, views: Views, targets: Targets) -> Terms:
        output, pooled = self._read(views.tokens)
        maps, parts = output.maps, output.maps[..., :-1]
        grid, smoothing, grounding = self.shape.grid, self.recipe.label_smoothing, {}
        if self.priors:
            grounding = self.priors.terms(parts, self.priors(views.tokens), targets, self.clean)
        return {
            "classification": lambda: self.task.loss(output.logits, targets, smoothing).mean(),
            "presence": lambda: losses.presence(parts, grid),
            "background_presence": lambda: losses.background_presence(maps[..., -1:], grid),
            "total_variation": lambda: losses.total_variation(maps, grid),
            "entropy": lambda: losses.entropy(maps),
            "concentration": lambda: losses.concentration(parts, grid),
            "equivariance": lambda: losses.equivariance(parts, grid, views.affine),
            "orthogonality": lambda: losses.orthogonality(
                output.vectors if self.recipe.layer_norm else pooled
            ),
            **grounding,
        }

    def parameter_groups(self) -> list[dict[str, Any]]:
        others = [p for p in self.parameters() if p is not self.prototypes]
        return [
            {"params": [self.prototypes], "rate": PROTOTYPE_RATE},
            {"params": others, "rate": 1},
        ]

    def _read(self, tokens: Tensor) -> tuple[HeadOutput, Float[Tensor, "batch part width"]]:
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
            weights = F.pad(kept / self.recipe.parts, (0, 1))
            logits = (weights[..., None] * scores).sum(1)
        return HeadOutput(
            logits, maps, 1 - maps[..., -1], self.task.activate(scores), weights, vectors
        ), pooled


class _Scale(nn.Module):
    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))

    def forward(self, vectors: Float[Tensor, "batch part width"]) -> Tensor:
        return vectors * self.weight
