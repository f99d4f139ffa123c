"""ComFe tied to the pixels: components with fixed roles, which read only where the evidence is."""

from dataclasses import dataclass
from typing import cast

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from stages.data.features import Features, Views
from stages.models import losses
from stages.models.heads import register
from stages.models.heads.base import HeadOutput, Shape, Tokens, full_precision
from stages.models.heads.decoder import FoldedLayer
from stages.models.heads.prototypes import Components, PrototypeHead, PrototypeRecipe
from stages.models.losses import Terms
from stages.models.priors import Priors
from stages.models.tasks import Targets, Task
from stages.settings import setting

QUERY_SCALE = 0.3
PROTOTYPE_SCALE = 0.2  # Only their direction counts, and short ones turn faster.
FAINTEST = 1e-6


@dataclass(frozen=True, kw_only=True)
class GroundedRecipe(PrototypeRecipe):
    backgrounds: int = setting(1, "Grounded ComFe's background components.", min=1)


GROUNDED = GroundedRecipe(
    head="comfe",
    name="grounded",
    loss_weights={
        "classification": 1.0,
        "role": 0.5,
        "distillation": 10.0,
        "evidence": 2.0,
        "part_prior": 2.0,
    },
    min_steps=250,
    learning_rate=1.5e-3,
    parts=8,
    layers=1,
    attention_heads=4,
    hidden=384,
    class_temperature=0.1,
)


@register(GROUNDED, default=True)
class Grounded(PrototypeHead):
    """The first `parts` components are parts of the object, and vote. The rest are background."""

    TERMS = (*GROUNDED.loss_weights, "consistency", "cluster", "contrast")
    PAIRED_TERMS = ("consistency",)
    recipe: GroundedRecipe

    def __init__(self, recipe: GroundedRecipe, shape: Shape, task: Task) -> None:
        n_prototypes = shape.n_classes * recipe.prototypes_per_class
        super().__init__(recipe, shape, task, recipe.parts + recipe.backgrounds, n_prototypes)
        self.priors = Priors(shape.width, recipe.parts)
        # Each component starts as the mean of the patches that it attends to. A random decoder
        # takes thousands of steps to learn that much.
        with torch.no_grad():
            self.prototypes.mul_(PROTOTYPE_SCALE)
            self.queries.mul_(QUERY_SCALE)
            self.query_positions.mul_(QUERY_SCALE)
            for layer in cast(list[FoldedLayer], self.layers):
                layer.pass_patches_through()
            for parameter in self.project[-1].parameters():
                nn.init.zeros_(parameter)

    def prepare(self, features: Features) -> None:
        self.priors.fit(features, self.clean)

    def forward(self, tokens: Tokens, cls: Float[Tensor, "batch width"]) -> HeadOutput:
        components = self._components(tokens, self.priors(tokens))
        maps = self.patch_similarity(tokens, components)[:, 0].softmax(1).mT
        logits, votes, weights = self._vote(components[:, 0], maps)
        n_backgrounds = self.recipe.backgrounds
        return HeadOutput(
            logits,
            maps,
            maps[..., :-n_backgrounds].sum(-1),
            F.pad(self.task.activate(votes), (0, 0, 0, n_backgrounds)),
            F.pad(weights, (0, n_backgrounds)),
            components[:, 0],
        )

    def terms(self, views: Views, targets: Targets) -> Terms:
        prior = self.priors(views.tokens)
        components = self._components(views.tokens, prior)
        with full_precision(components):
            similarity = self.patch_similarity(views.tokens, components)
            maps = similarity.softmax(2).mT
            logits, votes, weights = self._vote(components[:, 0], maps[:, 0].detach())
        parts, vectors = maps[:, 0, :, : self.recipe.parts], components[:, 0, : self.recipe.parts]
        smoothing = self.recipe.label_smoothing
        return {
            "classification": lambda: self.task.loss(logits, targets, smoothing).mean(),
            "role": lambda: losses.role(
                self.task.loss(votes, targets[:, None], smoothing), weights
            ),
            "distillation": lambda: (
                self.priors.focus * losses.distillation(vectors, weights, views.cls)
            ),
            "consistency": lambda: losses.consistency(
                maps.transpose(1, 2), self.shape.grid, views.affine
            ),
            "cluster": lambda: losses.cluster(similarity.mT),
            "contrast": lambda: losses.contrast(components),
            **self.priors.terms(parts, prior, targets, self.clean),
        }

    def _components(self, tokens: Tokens, prior: Float[Tensor, "batch patch part"]) -> Components:
        evidence = prior.sum(-1)[:, None]
        rest = (1 - evidence).clamp_min(0).expand(-1, self.recipe.backgrounds, -1)
        allowed = torch.cat([evidence.expand(-1, self.recipe.parts, -1), rest], 1)
        queries = self.decode(tokens, bias=(allowed + FAINTEST).log().to(tokens.dtype))[-1]
        return F.normalize((queries + self.project(queries)).float(), dim=-1)[:, None]

    def _vote(
        self, components: Float[Tensor, "batch part width"], maps: Float[Tensor, "batch patch part"]
    ) -> tuple[Float[Tensor, "batch class"], Float[Tensor, "batch part class"], Tensor]:
        """The logits are the mean of the parts' own, weighted by how surely each part is there."""
        n_parts = self.recipe.parts
        votes = self.by_class(self.prototype_similarity(components[:, :n_parts])).logsumexp(-1)
        seen = maps[..., :n_parts].amax(1)
        # Seeing no part is itself a vote, for the class that means "nothing here" if there is one.
        unseen = (1 - maps[..., :n_parts].sum(-1).amax(1, keepdim=True)) * self.clean.sum()
        total = seen.sum(1, keepdim=True) + unseen + losses.TINY
        nothing = unseen / total * self.clean / self.recipe.class_temperature
        weights = seen / total
        return (weights[..., None] * votes).sum(1) + nothing, votes, weights
