"""ComFe tied to the pixels: components with fixed roles, which read only where the evidence is."""

from typing import cast

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from stages.fit_head import losses
from stages.fit_head.corpus import Views
from stages.fit_head.heads.base import Reading, Shape, Terms, full_precision
from stages.fit_head.heads.comfe import Components, PrototypeHead, Tokens
from stages.fit_head.heads.decoder import FoldedLayer
from stages.fit_head.recipes import Recipe

QUERY_SCALE = 0.3
PROTOTYPE_SCALE = 0.2  # Only their direction counts, and short ones turn faster.
FAINTEST = 1e-6


class Grounded(PrototypeHead):
    """The first `parts` components are parts of the object, and vote. The rest are background."""

    def __init__(self, recipe: Recipe, shape: Shape) -> None:
        super().__init__(recipe, shape)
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

    def forward(self, tokens: Tokens, cls: Float[Tensor, "batch width"]) -> Reading:
        components = self._components(tokens, self.priors(tokens))
        maps = self.patch_similarity(tokens, components)[:, 0].softmax(1).mT
        logits, votes, say = self._vote(components[:, 0], maps)
        n_backgrounds = self.recipe.backgrounds
        return Reading(
            logits,
            maps,
            maps[..., :-n_backgrounds].sum(-1),
            F.pad(votes.softmax(-1), (0, 0, 0, n_backgrounds)),
            F.pad(say, (0, n_backgrounds)),
            components[:, 0],
        )

    def terms(self, views: Views, labels: Int[Tensor, " batch"]) -> Terms:
        prior = self.priors(views.tokens)
        components = self._components(views.tokens, prior)
        with full_precision(components):
            similarity = self.patch_similarity(views.tokens, components)
            maps = similarity.softmax(2).mT
            logits, votes, say = self._vote(components[:, 0], maps[:, 0].detach())
        parts, vectors = maps[:, 0, :, : self.recipe.parts], components[:, 0, : self.recipe.parts]
        smoothing = self.recipe.label_smoothing
        return {
            "classification": lambda: F.cross_entropy(logits, labels, label_smoothing=smoothing),
            "role": lambda: losses.role(votes, say, labels, smoothing),
            "distillation": lambda: (
                self.priors.focus * losses.distillation(vectors, say, views.cls)
            ),
            "consistency": lambda: losses.consistency(maps.transpose(1, 2), views.affine),
            "cluster": lambda: losses.cluster(similarity.mT),
            "contrast": lambda: losses.contrast(components),
            **self.priors.terms(parts, prior, labels),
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
        unseen = (1 - maps[..., :n_parts].sum(-1).amax(1, keepdim=True)) * self.absent.sum()
        total = seen.sum(1, keepdim=True) + unseen + losses.TINY
        nothing = unseen / total * self.absent / self.recipe.class_temperature
        say = seen / total
        return (say[..., None] * votes).sum(1) + nothing, votes, say
