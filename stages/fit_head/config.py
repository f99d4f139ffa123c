"""The settings of `pipeline fit-head`. One left unset takes its recipe's value."""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from cache.errors import PipelineError
from stages.fit_head.recipes import RECIPES, TERMS, TUNABLE, Recipe
from stages.settings import check_settings, setting

HEADS = tuple(dict.fromkeys(head for head, _ in RECIPES))
LARGE_SET, LARGE_BATCH = 500_000, 1024


def _weight(term: str) -> Any:
    return setting(None, f"The weight of the {term} loss; 0 drops it.", least=0)


@dataclass(frozen=True)
class FitConfig:
    head: str = setting("comfe", "comfe, pdiscoformer or linear.", choices=HEADS)
    recipe: str | None = setting(
        None, "For comfe, grounded or paper. For pdiscoformer, grounded, paper or pdisconet."
    )
    parts: int | None = setting(
        None, "Parts to find; in ComFe's paper recipe, components.", least=1, most=64
    )
    epochs: int | None = setting(None, "By default, set by the size of the data set.", least=1)
    batch_size: int | None = setting(None, "Images a step, in two views each.", least=1)
    seed: int = setting(
        0, "Decides initial weights, order and held-out images.", least=0, most=2**32 - 1
    )
    learning_rate: float | None = setting(None, "The peak rate.", least=0)
    holdout: float | None = setting(
        None, "The share of training images that calibrate, before they join in.", least=0, most=0.5
    )
    memory_gb: float | None = setting(None, "Stream a cache that is larger than this.", least=0)
    checkpoint_seconds: float = setting(30.0, "The least time between checkpoints.", least=0)

    layers: int | None = setting(None, "ComFe's decoder layers.", least=1, most=24)
    hidden: int | None = setting(None, "The width of their feed-forward blocks.", least=1)
    backgrounds: int | None = setting(None, "Grounded ComFe's background components.", least=1)
    prototypes_per_class: int | None = setting(None, "ComFe's prototypes for each class.", least=1)
    patch_temperature: float | None = setting(None, "τ1, of patches to components.", least=1e-3)
    class_temperature: float | None = setting(None, "τ2, of components to prototypes.", least=1e-3)
    label_smoothing: float | None = setting(None, "Of the class targets.", least=0, most=0.99)
    background_class: bool | None = setting(None, "Whether ComFe's paper recipe has one.")
    dropout: float | None = setting(
        None, "In ComFe's decoder, or of whole parts.", least=0, most=0.9
    )

    classification_weight: float | None = _weight("classification")
    cluster_weight: float | None = _weight("cluster")
    discriminative_weight: float | None = _weight("discriminative")
    component_weight: float | None = _weight("component")
    contrast_weight: float | None = _weight("component contrast")
    prototype_contrast_weight: float | None = _weight("prototype contrast")
    consistency_weight: float | None = _weight("consistency")
    evidence_weight: float | None = _weight("evidence")
    part_prior_weight: float | None = _weight("part prior")
    role_weight: float | None = _weight("role")
    distillation_weight: float | None = _weight("distillation")
    presence_weight: float | None = _weight("presence")
    background_presence_weight: float | None = _weight("background presence")
    total_variation_weight: float | None = _weight("total variation")
    orthogonality_weight: float | None = _weight("orthogonality")
    equivariance_weight: float | None = _weight("equivariance")
    entropy_weight: float | None = _weight("entropy")
    concentration_weight: float | None = _weight("concentration")

    def __post_init__(self) -> None:
        check_settings(self)
        self.resolve(n_images=0)

    def resolve(self, n_images: int) -> Recipe:
        """The recipe for this many training images, with these settings applied."""
        names = [name for head, name in RECIPES if head == self.head]
        if self.recipe not in (None, *names):
            raise PipelineError(
                f"--head {self.head} has no recipe {self.recipe!r}. It has {', '.join(names)}."
            )
        recipe = RECIPES[self.head, self.recipe or names[0]]
        if n_images >= LARGE_SET and self.batch_size is None:
            faster = recipe.learning_rate * math.sqrt(LARGE_BATCH / recipe.batch_size) / 2
            recipe = replace(recipe, batch_size=LARGE_BATCH, learning_rate=faster)
        given = {name: value for name, value in asdict(self).items() if value is not None}
        weights = {n.removesuffix("_weight"): v for n, v in given.items() if n.endswith("_weight")}
        changes = {f.name: given[f.name] for f in fields(Recipe) if f.name in given}
        foreign = [f"{term}_weight" for term in weights if term not in TERMS[recipe.network]]
        foreign += [name for name in changes if name not in TUNABLE[recipe.network]]
        if foreign:
            raise PipelineError(
                f"--{foreign[0].replace('_', '-')} does not apply to {recipe.head}'s "
                f"{recipe.name} recipe. Leave it out, here and in params.yaml."
            )
        weights = {term: weight for term, weight in (recipe.weights | weights).items() if weight}
        if not weights:
            raise PipelineError("Every loss weight is 0, which leaves nothing to train.")
        least_steps = 0 if self.epochs else recipe.least_steps
        return replace(recipe, **changes, weights=weights, least_steps=least_steps)
