"""ComFe: a decoder finds an image's components, and each is matched to class prototypes."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from stages.fit_head import losses
from stages.fit_head.corpus import Views
from stages.fit_head.heads.base import Head, Reading, Shape, Terms, full_precision
from stages.fit_head.heads.decoder import FoldedLayer
from stages.fit_head.heads.peaks import peak_scores
from stages.fit_head.recipes import Recipe

Tokens = Float[Tensor, "batch patch width"]
Components = Float[Tensor, "batch depth part width"]


class PrototypeHead(Head):
    """What ComFe's recipes share. Prototypes are stored class by class, the background's last."""

    kept: Bool[Tensor, " prototype"]  # Clear an entry to prune that prototype.

    def __init__(self, recipe: Recipe, shape: Shape) -> None:
        super().__init__(recipe, shape)
        width = shape.width
        self.queries = nn.Parameter(torch.randn(recipe.parts + recipe.backgrounds, width))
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
        n_prototypes = shape.n_classes * recipe.prototypes_per_class * (1 + recipe.background_class)
        self.prototypes = nn.Parameter(F.normalize(torch.randn(n_prototypes, width), dim=-1))
        self.register_buffer("kept", torch.ones(n_prototypes, dtype=torch.bool), persistent=False)

    def decode(
        self, tokens: Tokens, positions: Tensor | None = None, bias: Tensor | None = None
    ) -> list[Float[Tensor, "batch part width"]]:
        """The queries at each depth, starting with the bare ones."""
        depths = [self.queries.expand(tokens.shape[0], -1, -1)]
        for layer in self.layers:
            depths.append(layer(depths[-1] + self.query_positions, tokens, positions, bias))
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

    def by_class(
        self, values: Float[Tensor, "*batch prototype"]
    ) -> Float[Tensor, "*batch class n"]:
        """Group the values of the classes' prototypes, leaving out the background's."""
        n_classes, each = self.shape.n_classes, self.recipe.prototypes_per_class
        return values[..., : n_classes * each].unflatten(-1, (n_classes, each))


class ComFe(PrototypeHead):
    """The paper's head. With a background class, that class comes last."""

    def __init__(self, recipe: Recipe, shape: Shape) -> None:
        super().__init__(recipe, shape)
        self.patch_positions = nn.Parameter(0.02 * torch.randn(shape.n_patches, shape.width))

    def forward(self, tokens: Tokens, cls: Float[Tensor, "batch width"]) -> Reading:
        components = self._components(tokens)[:, -1:]
        maps = self.patch_similarity(tokens, components)[:, 0].softmax(1).mT
        votes = self._votes(components[:, 0])[..., : self.shape.n_classes]
        foreground = votes.sum(-1) if self.recipe.background_class else votes.amax(-1)
        say = F.normalize(maps.amax(1) * foreground, p=1)
        evidence = (maps * foreground[:, None]).sum(-1)
        logits = (peak_scores(maps, votes) + losses.TINY).log()
        return Reading(logits, maps, evidence, votes, say, components[:, 0])

    def terms(self, views: Views, labels: Int[Tensor, " batch"]) -> Terms:
        components = self._components(views.tokens)
        with full_precision(components):
            similarity = self.patch_similarity(views.tokens, components)
            maps, votes = similarity.softmax(2).mT, self._votes(components)
        classes = torch.arange(votes.shape[-1], device=labels.device)
        target = ((classes == labels[:, None]) | (classes == self.shape.n_classes)).float()[:, None]
        return {
            "cluster": lambda: losses.cluster(similarity.mT),
            "discriminative": lambda: losses.discriminative(
                peak_scores(maps.flatten(0, 1), votes.flatten(0, 1)).unflatten(0, maps.shape[:2]),
                target,
            ),
            "component": lambda: losses.discriminative(votes.amax(2), target),
            "contrast": lambda: losses.contrast(components),
            "prototype_contrast": lambda: losses.contrast(F.normalize(self.prototypes, dim=-1)),
            "consistency": lambda: losses.consistency(maps.transpose(1, 2), views.affine),
        }

    def _components(self, tokens: Tokens) -> Components:
        depths = torch.stack(self.decode(tokens, self.patch_positions), 1)
        return F.normalize(self.project(depths).float(), dim=-1)

    def _votes(self, components: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch class"]:
        """p(y|P_j): a product with the smoothed one-hot φ is a sum over each class's prototypes."""
        shares = self.prototype_similarity(components).softmax(-1)
        votes = self.by_class(shares).sum(-1)
        if self.recipe.background_class:
            votes = torch.cat([votes, shares.chunk(2, -1)[1].sum(-1, keepdim=True)], -1)
        smoothing = self.recipe.label_smoothing
        return votes * (1 - smoothing) + smoothing / votes.shape[-1]
