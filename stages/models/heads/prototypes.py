"""What ComFe's two networks share."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from stages.data.features import Tokens
from stages.models.heads.base import Head, Shape
from stages.models.heads.decoder import FoldedLayer
from stages.models.recipe import Recipe
from stages.models.tasks import Task
from stages.settings import setting

Components = Float[Tensor, "batch depth part width"]


@dataclass(frozen=True, kw_only=True)
class PrototypeRecipe(Recipe):
    parts: int = setting(5, "Parts to find; in ComFe's paper recipe, components.", min=1, max=64)
    layers: int = setting(2, "ComFe's decoder layers.", min=1, max=24)
    hidden: int = setting(2048, "The width of their feed-forward blocks.", min=1)
    attention_heads: int = 8
    dropout: float = setting(0.1, "In ComFe's decoder, or of whole parts.", min=0, max=0.9)
    prototypes_per_class: int = setting(3, "ComFe's prototypes for each class.", min=1)
    patch_temperature: float = setting(0.1, "τ1, of patches to components.", min=1e-3)
    class_temperature: float = setting(0.02, "τ2, of components to prototypes.", min=1e-3)
    label_smoothing: float = setting(0.1, "Of the class targets.", min=0, max=0.99)


class PrototypeHead(Head):
    """A decoder finds an image's components, and each is matched to class prototypes."""

    recipe: PrototypeRecipe
    # Until they meet the patches, all images' queries are the same, and need computing only once.
    shares_first_dropout = False

    def __init__(
        self, recipe: PrototypeRecipe, shape: Shape, task: Task, n_queries: int, n_prototypes: int
    ) -> None:
        super().__init__(recipe, shape, task)
        self.n_parts, self.prototypes_per_class = recipe.parts, recipe.prototypes_per_class
        width = shape.width
        self.queries = nn.Parameter(torch.randn(n_queries, width))
        self.query_positions = nn.Parameter(torch.randn_like(self.queries))
        self.layers = nn.ModuleList(
            FoldedLayer(width, recipe.attention_heads, recipe.hidden, recipe.dropout)
            for _ in range(recipe.layers)
        )
        for weight in self.layers.parameters():
            if weight.ndim > 1:
                nn.init.xavier_normal_(weight)
        self.project = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, width),
        )
        self.prototypes = nn.Parameter(F.normalize(torch.randn(n_prototypes, width), dim=-1))
        self.kept = torch.ones(n_prototypes, dtype=torch.bool)

    def decode(
        self, tokens: Tokens, positions: Tensor | None = None, bias: Tensor | None = None
    ) -> list[Float[Tensor, "batch part width"]]:
        """The queries at each depth, starting with the bare ones."""
        depths = [self.queries.expand(tokens.shape[0], -1, -1)]
        x = self.queries[None] if self.shares_first_dropout or not self.training else depths[0]
        for layer in self.layers:
            depths.append(x := layer(x + self.query_positions, tokens, positions, bias))
        return depths

    def patch_similarity(
        self, tokens: Tokens, components: Components
    ) -> Float[Tensor, "batch depth part patch"]:
        """Cosines over τ1. Patches come last, where a softmax over few parts is fastest."""
        patches = tokens.float()
        scale = patches.norm(dim=-1).clamp_min(1e-12)[:, None] * self.recipe.patch_temperature
        return (components.flatten(1, 2) @ patches.mT / scale).unflatten(1, components.shape[1:3])

    def prototype_similarity(
        self, components: Float[Tensor, "*batch width"]
    ) -> Float[Tensor, "*batch prototype"]:
        """Cosines over τ2."""
        scaled = F.normalize(self.prototypes, dim=-1) / self.recipe.class_temperature
        return F.linear(components, scaled, torch.where(self.kept, 0.0, -1e4))
