"""Grounded ComFe's settings, and how they change with the kind of evidence."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from cache.errors import PipelineError
from stages.data.features import Features
from stages.models.grounding import WITHOUT_PRIOR, GroundedRecipe, lacks_object
from stages.models.heads.prototypes import PrototypeRecipe
from stages.models.priors import PRIOR_TERMS
from stages.settings import setting

PATCH_TERMS = ("patch", "sparsity")
PATCH_EPOCHS, PATCH_STEPS = 5, 300
VAGUE_PARTS = 4  # Where no object was found. More cost time, and only split the same stuff.
SMALL_SET, SMALL_BATCH = 5000, 16  # Where patches are scored.
TOKENS_PER_BATCH = 2**14


@dataclass(frozen=True, kw_only=True)
class GroundedComFeRecipe(PrototypeRecipe, GroundedRecipe):
    # With 50,000 images there are steps enough, and a smaller batch leaves a GPU idle.
    LARGE_BATCHES: ClassVar = {50_000: 256, **PrototypeRecipe.LARGE_BATCHES}

    backgrounds: int = setting(1, "Grounded ComFe's background components.", min=1)

    @property
    def scores_patches(self) -> bool:
        """An object's parts need no help. Anything smaller or vaguer does."""
        return self.evidence is not None and (self.evidence != "object" or self.clean)


GROUNDED = GroundedComFeRecipe(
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
    parts=10,
    layers=1,
    attention_heads=4,
    hidden=384,
    class_temperature=0.1,
)


def to_suit(
    recipe: GroundedComFeRecipe, features: Features, given: Container[str]
) -> GroundedComFeRecipe:
    """Suit a recipe to the evidence that `ground` chose, but keep the settings that were given."""
    changes: dict[str, Any] = {}
    if recipe.clean or recipe.evidence in WITHOUT_PRIOR:
        changes["parts"] = 1  # A finding is seldom large enough to have parts.
    elif lacks_object(recipe, features):
        changes["parts"] = VAGUE_PARTS
    weights = recipe.loss_weights
    offered = {"patch": recipe.scores_patches, "sparsity": recipe.clean}
    if idle := [term for term in offered if term in weights and not offered[term]]:
        raise PipelineError(f"--{idle[0]}-weight does not apply to this evidence. Leave it out.")
    if recipe.scores_patches:
        # Its maps are the priors themselves, and its patches and parts each learn alone.
        defaults = dict.fromkeys((*PRIOR_TERMS, "classification"), 0.0)
        defaults |= {term: float(is_offered) for term, is_offered in offered.items()}
        weights = weights | {t: w for t, w in defaults.items() if f"{t}_weight" not in given}
        weights = {term: weight for term, weight in weights.items() if weight}
        if "epochs" not in given:
            changes |= {"epochs": PATCH_EPOCHS, "min_steps": PATCH_STEPS}
        if len(features.ids("train")) < SMALL_SET:
            changes["batch_size"] = SMALL_BATCH
    if features.encoding.tile:
        fitting = max(4, TOKENS_PER_BATCH // features.grid.n_patches)
        changes["batch_size"] = min(changes.get("batch_size", recipe.batch_size), fitting)
    changes = {name: value for name, value in changes.items() if name not in given}
    return replace(recipe, loss_weights=weights, **changes)
