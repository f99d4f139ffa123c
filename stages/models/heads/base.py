"""What every head takes and gives, and what later stages may ask of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from stages.data.features import Features, Tokens, Views
from stages.images.geometry import Grid
from stages.models.losses import Terms
from stages.models.recipe import Recipe
from stages.models.tasks import Targets, Task

IN_EVIDENCE = 0.5  # A place is foreground where its evidence is above this.


class Shape(NamedTuple):
    n_classes: int
    grid: Grid
    width: int


class HeadOutput(NamedTuple):
    """A head's answer for a batch. Along `part`, any past the head's `n_parts` are background."""

    logits: Float[Tensor, "batch class"]  # Before calibration.
    maps: Float[Tensor, "batch patch part"]  # Each patch's shares, which add up to 1.
    evidence: Float[Tensor, "batch patch"]  # The probability that a patch is not background.
    votes: Float[Tensor, "batch part class"]  # Each part's own class probabilities.
    weights: Float[Tensor, "batch part"]  # Each part's, in the prediction.
    vectors: Float[Tensor, "batch part width"]  # What each part's vote is computed from.


class Head(nn.Module, ABC):
    TERMS: ClassVar[tuple[str, ...]]  # The losses that `terms` offers.
    PAIRED_TERMS: ClassVar[tuple[str, ...]] = ()  # Those of them that compare two views.
    explains = True
    repays_bf16 = True  # On a CPU, only large products repay converting the tokens.
    has_exact_heatmaps = False  # Whether they are the very scores that it pools into its answer.
    is_described_by_cls = False  # Then `describe` has no need of its output.
    n_parts = 1
    prototypes_per_class = 0

    clean: Bool[Tensor, " class"]  # The class, if any, that means "nothing here".
    frequencies: Float[Tensor, " class"]  # How often training shows each class.
    kept: Bool[Tensor, " prototype"]  # Clear an entry to prune that prototype.

    def __init__(self, recipe: Recipe, shape: Shape, task: Task) -> None:
        super().__init__()
        self.recipe, self.shape, self.task = recipe, shape, task
        self.register_buffer("clean", torch.zeros(shape.n_classes, dtype=torch.bool))
        self.register_buffer("frequencies", torch.ones(shape.n_classes), persistent=False)
        self.register_buffer("kept", torch.ones(0, dtype=torch.bool), persistent=False)

    @abstractmethod
    def forward(self, tokens: Tokens, cls: Float[Tensor, "batch width"]) -> HeadOutput: ...

    @abstractmethod
    def terms(self, views: Views, targets: Targets) -> Terms:
        """Every loss on offer. For paired terms, the batch's halves are two views of its images."""

    @classmethod
    def adapt(
        cls, recipe: Any, features: Features, given: Container[str], device: torch.device
    ) -> Recipe:
        """Settle whatever the recipe leaves to the data. The user has set the fields in `given`."""
        return recipe

    def heatmaps(
        self, tokens: Tokens, output: HeadOutput, labels: Int[Tensor, "batch label"]
    ) -> Float[Tensor, "batch label patch"]:
        """Where each image supports some labels, from 0 to 1. By default, by its parts' votes."""
        votes = output.votes.gather(2, labels[:, None].expand(-1, output.votes.shape[1], -1))
        n_parts = self.n_parts
        return votes[:, :n_parts].mT @ output.maps[..., :n_parts].mT

    def describe(
        self, output: HeadOutput, cls: Float[Tensor, "batch width"]
    ) -> Float[Tensor, "batch width"]:
        """A unit vector by which to judge novelty: by default, the parts' weighted mean."""
        if self.is_described_by_cls:
            return F.normalize(cls, dim=-1)
        return F.normalize((output.weights[..., None] * output.vectors).sum(1), dim=-1)

    def constants(self) -> Callable[[Tokens], Tensor] | None:
        """A costly function of a view that training leaves alone. `Views` may bring its value."""
        return None

    def evidence_rule(self) -> str | None:
        """Its evidence as a gate for a second pass, if that is a fixed rule."""
        return None

    def prepare(self, features: Features) -> None:
        """Fit whatever is not learnt by gradient steps, before they begin."""

    def prototype_similarity(
        self, vectors: Float[Tensor, "*batch width"]
    ) -> Float[Tensor, "*batch prototype"]:
        """Prototypes are stored class by class. Any that are left over belong to no class."""
        return vectors[..., :0]

    def by_class(
        self, values: Float[Tensor, "*batch prototype"]
    ) -> Float[Tensor, "*batch class n"]:
        """Group the values of the classes' prototypes."""
        n_classes, each = self.shape.n_classes, self.prototypes_per_class
        return values[..., : n_classes * each].unflatten(-1, (n_classes, each))

    def losses(self, views: Views, targets: Targets) -> dict[str, Float[Tensor, ""]]:
        """The recipe's terms, unweighted."""
        terms = self.terms(views, targets)
        with full_precision(targets):
            return {name: terms[name]() for name in self.recipe.loss_weights}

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
