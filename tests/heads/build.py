from dataclasses import replace

from stages.images.geometry import Grid
from stages.models.heads import Shape, build_head, network_of, recipes
from stages.models.heads.grounded import PATCH_TERMS
from stages.models.tasks import TASKS

RECIPES = recipes()


def build(key, n_classes, grid, width, task="single", all_terms=False, **changes):
    recipe = replace(RECIPES[key], **changes)
    if all_terms:
        terms = [term for term in network_of(recipe).TERMS if term not in PATCH_TERMS]
        recipe = replace(recipe, loss_weights=dict.fromkeys(terms, 1.0))
    return build_head(recipe, Shape(n_classes, Grid(*grid), width), TASKS[task])
