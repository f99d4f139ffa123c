"""The settings of `pipeline fit-head`: its own, and those of the heads' recipes."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

from cache.errors import PipelineError
from stages.console import note
from stages.models.heads import find_recipe, network_of, recipes
from stages.models.recipe import Recipe
from stages.settings import Setting, check_settings, flag, setting, settings_of

WEIGHT = "_weight"


@dataclass(frozen=True)
class FitConfig:
    head: str = setting("comfe", "comfe, pdiscoformer, linear, or a head of your own.")
    recipe: str | None = setting(
        None, "For comfe, grounded or paper. For pdiscoformer, grounded, paper or pdisconet."
    )
    seed: int = setting(
        0, "Decides initial weights, order and held-out images.", min=0, max=2**32 - 1
    )
    folds: int | None = setting(
        None,
        "Calibrate out of this many folds; 0 for none. By default, a small data set has 3.",
        min=0,
        max=100,
    )
    memory_gb: float | None = setting(None, "Stream a cache that is larger than this.", min=0)
    checkpoint_seconds: float = setting(30.0, "The least time between checkpoints.", min=0)
    changes: dict[str, Any] = field(default_factory=dict)  # To the recipe, by their flags' names.

    @classmethod
    def of(cls, **settings: Any) -> Self:
        own = {name: settings.pop(name) for name in settings_of(cls) if name in settings}
        return cls(**own, changes=dict(sorted(settings.items())))

    def __post_init__(self) -> None:
        check_settings(self)
        if self.folds == 1:
            raise PipelineError("--folds must be 0, or at least 2.")
        recipe = find_recipe(self.head, self.recipe)
        offered = _recipe_settings(recipe)
        for name, value in self.changes.items():
            if name not in offered:
                raise PipelineError(
                    f"{flag(name)} does not apply to {recipe.head}'s {recipe.name} recipe. Leave "
                    "it out, here and in params.yaml."
                )
            offered[name].check(value)
        self.resolve()

    def resolve(self, n_images: int = 0, n_views: int = 2) -> Recipe:
        """The recipe with these settings applied, for a cache of this many images and views."""
        recipe = find_recipe(self.head, self.recipe)
        weights = {n.removesuffix(WEIGHT): v for n, v in self.changes.items() if n.endswith(WEIGHT)}
        changes = {name: value for name, value in self.changes.items() if not name.endswith(WEIGHT)}
        if sizes := [size for least, size in recipe.LARGE_BATCHES.items() if n_images >= least]:
            growth = changes.setdefault("batch_size", max(sizes)) / recipe.batch_size
            changes.setdefault(
                "learning_rate", recipe.learning_rate * max(1, math.sqrt(growth) / 2)
            )
        if "epochs" in changes:
            changes["min_steps"] = 0
        for term in network_of(recipe).PAIRED_TERMS if n_views < 2 else ():
            problem = f"The {term} loss compares two views of a photo, and the cache has one"
            if weights.get(term):
                raise PipelineError(f"{problem}. Embed with --views 1, or leave the weight out.")
            if (recipe.loss_weights | weights).get(term):
                note(f"{problem}, so it is left out. Embed with --views 1 to have it.")
                weights[term] = 0
        weights = {
            term: weight for term, weight in (recipe.loss_weights | weights).items() if weight
        }
        if not weights:
            raise PipelineError("Every loss weight is 0, which leaves nothing to train.")
        return replace(recipe, **changes, loss_weights=weights)


def fit_settings() -> dict[str, Setting]:
    """Every flag of `fit-head`. Where heads share a name, the first head's help is shown."""
    found = settings_of(FitConfig)
    for recipe in recipes().values():
        for name, rule in _recipe_settings(recipe).items():
            found.setdefault(name, replace(rule, default=None))
    return dict(sorted(found.items(), key=lambda item: item[0].endswith(WEIGHT)))


def _recipe_settings(recipe: Recipe) -> dict[str, Setting]:
    found = settings_of(type(recipe))
    for term in network_of(recipe).TERMS:
        help = f"The weight of the {term.replace('_', ' ')} loss; 0 drops it."
        found[term + WEIGHT] = Setting(term + WEIGHT, (float,), None, help, min=0)
    return found
