from dataclasses import replace

from stages.images.geometry import Grid
from stages.models.heads import Shape, build_head, network_of, recipes
from stages.models.heads.grounded_recipe import GROUNDED, PATCH_TERMS
from stages.models.tasks import TASKS

RECIPES = recipes()
# What `ground` can make of the default recipe. Each has a patch scorer, and a path of its own.
SCORED = {
    ("comfe", evidence): replace(
        GROUNDED,
        evidence=evidence,
        parts=parts,
        clean=evidence == "patches",
        loss_weights=dict.fromkeys(("role", "distillation", *PATCH_TERMS), 1.0),
    )
    for evidence, parts in (("patches", 1), ("labels", 1), ("masks", 8), ("texture", 8))
}
VARIANTS = RECIPES | SCORED


def build(key, n_classes, grid, width, task="single", all_terms=False, **changes):
    recipe = replace(VARIANTS[key], **changes)
    if all_terms:
        terms = [
            term for term in network_of(recipe).TERMS if key in SCORED or term not in PATCH_TERMS
        ]
        recipe = replace(recipe, loss_weights=dict.fromkeys(terms, 1.0))
    return build_head(recipe, Shape(n_classes, Grid(*grid), width), TASKS[task])
