"""What every head takes and gives."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from stages.fit_head.corpus import Views
from stages.fit_head.losses import Terms
from stages.fit_head.priors import Priors
from stages.fit_head.recipes import Recipe

__all__ = ["IN_EVIDENCE", "Head", "Reading", "Shape", "Terms", "full_precision"]

IN_EVIDENCE = 0.5  # A place is foreground where its evidence is above this.


class Shape(NamedTuple):
    n_classes: int
    n_patches: int
    width: int


class Reading(NamedTuple):
    """A head's answer for a batch. Along `part`, any past `recipe.parts` are background."""

    logits: Float[Tensor, "batch class"]  # Before calibration.
    maps: Float[Tensor, "batch patch part"]  # Each patch's shares, which add up to 1.
    evidence: Float[Tensor, "batch patch"]  # The probability that a patch is not background.
    votes: Float[Tensor, "batch part class"]  # Each part's own class probabilities.
    say: Float[Tensor, "batch part"]  # Each part's weight in the prediction.
    vectors: Float[Tensor, "batch part width"]  # What each part's vote is computed from.


class Head(nn.Module, ABC):
    explains = True

    def __init__(self, recipe: Recipe, shape: Shape) -> None:
        super().__init__()
        self.recipe, self.shape = recipe, shape
        self.priors = Priors(shape.n_classes, shape.width, recipe.parts)  # Zero unless fitted.

    @property
    def absent(self) -> Bool[Tensor, " class"]:
        return self.priors.absent

    @abstractmethod
    def forward(
        self, tokens: Float[Tensor, "batch patch width"], cls: Float[Tensor, "batch width"]
    ) -> Reading: ...

    @abstractmethod
    def terms(self, views: Views, labels: Int[Tensor, " batch"]) -> Terms:
        """Every loss that this head offers. The batch's two halves are two views of its images."""

    def losses(self, views: Views, labels: Int[Tensor, " batch"]) -> dict[str, Float[Tensor, ""]]:
        """The recipe's terms, unweighted."""
        terms = self.terms(views, labels)
        with full_precision(labels):
            return {name: terms[name]() for name in self.recipe.weights}

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Optimiser groups, whose `rate` multiplies the learning rate. Biases do not decay."""
        named = dict(self.named_parameters())
        biases = [named.pop(name) for name in list(named) if name.endswith("bias")]
        return [
            {"params": list(named.values()), "rate": 1.0},
            {"params": biases, "rate": 1.0, "weight_decay": 0.0},
        ]


def full_precision(tensor: Tensor) -> AbstractContextManager[None]:
    """For similarities that a small temperature will magnify, and for losses."""
    kind = tensor.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()
