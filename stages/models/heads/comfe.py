"""ComFe as published: components vote, and a class scores by its best patch."""

from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from stages.data.features import Tokens, Views
from stages.models import losses
from stages.models.heads import register
from stages.models.heads.base import HeadOutput, Shape, full_precision
from stages.models.heads.prototypes import Components, PrototypeHead, PrototypeRecipe
from stages.models.losses import Terms
from stages.models.tasks import Targets, Task
from stages.settings import setting

VALUES_AT_ONCE = {"cpu": 2**18, "mps": 2**26, "cuda": 2**26}


@dataclass(frozen=True, kw_only=True)
class ComFeRecipe(PrototypeRecipe):
    background_class: bool = setting(True, "Whether ComFe's paper recipe has one.")


PAPER = ComFeRecipe(
    head="comfe",
    name="paper",
    loss_weights=dict.fromkeys(
        ("cluster", "discriminative", "component", "contrast", "consistency"), 1.0
    ),
    epochs=50,
    schedule="comfe",
    clip=0.01,
)


@register(PAPER)
class ComFe(PrototypeHead):
    """With a background class, that class and its prototypes come last."""

    TERMS, PAIRED_TERMS = (*PAPER.loss_weights, "prototype_contrast"), ("consistency",)
    recipe: ComFeRecipe

    def __init__(self, recipe: ComFeRecipe, shape: Shape, task: Task) -> None:
        n_prototypes = shape.n_classes * recipe.prototypes_per_class * (1 + recipe.background_class)
        super().__init__(recipe, shape, task, recipe.parts, n_prototypes)
        self.patch_positions = nn.Parameter(0.02 * torch.randn(shape.grid.n_patches, shape.width))

    def forward(self, tokens: Tokens, cls: Float[Tensor, "batch width"]) -> HeadOutput:
        components = self._components(tokens)[:, -1:]
        maps = self.patch_similarity(tokens, components)[:, 0].softmax(1).mT
        votes = self._votes(components[:, 0])[..., : self.shape.n_classes]
        foreground = votes.sum(-1) if self.recipe.background_class else votes.amax(-1)
        weights = F.normalize(maps.amax(1) * foreground, p=1)
        evidence = (maps * foreground[:, None]).sum(-1)
        logits = (peak_scores(maps, votes) + losses.TINY).log()
        return HeadOutput(logits, maps, evidence, votes, weights, components[:, 0])

    def terms(self, views: Views, targets: Targets) -> Terms:
        components = self._components(views.tokens)
        with full_precision(components):
            similarity = self.patch_similarity(views.tokens, components)
            maps, votes = similarity.softmax(2).mT, self._votes(components)
        target = F.pad(targets, (0, int(self.recipe.background_class)), value=1)[:, None]
        return {
            "cluster": lambda: losses.cluster(similarity.mT),
            "discriminative": lambda: losses.discriminative(
                peak_scores(maps.flatten(0, 1), votes.flatten(0, 1)).unflatten(0, maps.shape[:2]),
                target,
            ),
            "component": lambda: losses.discriminative(votes.amax(2), target),
            "contrast": lambda: losses.contrast(components),
            "prototype_contrast": lambda: losses.contrast(F.normalize(self.prototypes, dim=-1)),
            "consistency": lambda: losses.consistency(
                maps.transpose(1, 2), self.shape.grid, views.affine
            ),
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


def peak_scores(
    maps: Float[Tensor, "batch patch part"], votes: Float[Tensor, "batch part class"]
) -> Float[Tensor, "batch class"]:
    """The maximum over patches i of Σ_j A[i,j] p(y|P_j), without a patch-by-class tensor.

    The winning patches are found without gradient, a few images at a time.
    """
    if torch.compiler.is_exporting():  # An exported graph must serve any batch size.
        return (maps @ votes).amax(1)
    with torch.no_grad():
        n_images = max(1, VALUES_AT_ONCE[maps.device.type] // (maps.shape[1] * votes.shape[2]))
        pieces = zip(maps.split(n_images), votes.split(n_images), strict=True)
        winners = torch.cat([(p.mT @ a.mT).max(-1).indices for a, p in pieces])
    return (_Rows.apply(maps, winners, n_images) * votes.mT).sum(-1)


class _Rows(torch.autograd.Function):
    """A gather whose gradient is deterministic on CUDA, where the stock one adds atomically."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, winners: Tensor, n_images: int) -> Tensor:
        ctx.save_for_backward(winners)
        ctx.n_patches, ctx.n_images = maps.shape[1], n_images
        return maps.gather(1, winners[..., None].expand(-1, -1, maps.shape[2]))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        patches = torch.arange(ctx.n_patches, device=gradient.device)[:, None]
        pieces = zip(*(t.split(ctx.n_images) for t in (*ctx.saved_tensors, gradient)), strict=True)
        return (
            torch.cat([(won[:, None] == patches).to(g.dtype) @ g for won, g in pieces]),
            None,
            None,
        )
