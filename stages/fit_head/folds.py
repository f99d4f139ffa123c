"""Train a head without each fold in turn, and score that fold with it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from stages.console import note
from stages.data.features import Features
from stages.data.folds import are_one_group, folds_if_possible
from stages.fit_head.calibration import Scored, score
from stages.fit_head.feed import Feed
from stages.fit_head.train import Schedule, fit
from stages.models.grounding import Ungrounded
from stages.models.heads import network_of
from stages.models.recipe import Recipe

N_FOLDS = 3
SMALL_SET, VIEWS_PER_STEP = 1000, 32  # Its photos recur so often that larger batches add little.
ENOUGH_HELD_OUT = 200  # To calibrate from one share of the photos, and spare the folds' time.


def scored_folds(
    feed: Feed,
    folds: Int[np.ndarray, " image"],
    recipe_for: Callable[[Features], Recipe],
    seed: int,
    views_per_image: int = 2,
) -> Iterator[Scored | Ungrounded]:
    """`folds` is for the training images. Everything that is fitted sees only the other folds."""
    ids, n_folds = feed.features.ids("train"), folds.max() + 1
    for fold in range(n_folds):
        rest = feed.features.training_on(ids[folds != fold])
        recipe = recipe_for(rest)
        schedule = Schedule.plan(rest, recipe, np.zeros(0, int))
        schedule = replace(schedule, views_per_image=views_per_image)
        try:
            head, _ = fit(feed, rest, recipe, schedule, seed, f"Fold {fold + 1} of {n_folds}")
        except Ungrounded as error:
            yield error
        else:
            yield score(head, rest, ids[folds == fold], feed.device)


def out_of_fold(feed: Feed, recipe: Recipe, n_folds: int, seed: int) -> list[Scored]:
    """What heads of this very recipe make of the training images, where they knew their classes."""
    features, ids = feed.features, feed.features.ids("train")
    folds = folds_if_possible(features, ids, n_folds, seed)
    if not folds.any():
        return []
    if are_one_group(features, ids):
        note("The training photos are all of one group, so these folds part it, and may flatter.")
    recipe, views_per_image = for_a_fold(recipe, features, int(folds.max()) + 1)
    labels, pieces = features.labels(features.classes), []
    for scored in scored_folds(feed, folds, lambda _: recipe, seed, views_per_image):
        if isinstance(scored, Scored):
            is_known = np.isin(labels[scored.ids], labels[np.setdiff1d(ids, scored.ids)])
            if rows := np.flatnonzero(is_known).tolist():
                pieces.append(Scored(scored.ids[rows], scored.logits[rows], scored.nearness[rows]))
    return pieces


def for_a_fold(recipe: Recipe, features: Features, n_folds: int) -> tuple[Recipe, int]:
    """A cheaper recipe, and how many views of a photo it takes in a step.

    A fold's head stands in for the final one, so it need see no photo more often than that.
    """
    batch_size, n_views = recipe.batch_size, min(2, len(features.training_views))
    if not recipe.min_steps:  # The user set the epochs.
        return recipe, n_views
    if len(features.ids("train")) < SMALL_SET:
        batch_size = min(batch_size, VIEWS_PER_STEP // n_views)
    n_shown = recipe.min_steps * recipe.batch_size * (n_folds - 1) // n_folds
    min_steps = min(recipe.min_steps, n_shown // batch_size)
    compares_views = recipe.loss_weights.keys() & network_of(recipe).PAIRED_TERMS
    if n_views == 2 and 2 * batch_size <= VIEWS_PER_STEP and not compares_views:
        # Three photos in one view each teach as much as two photos in two views each.
        batch_size, n_views = 3 * batch_size // 2, 1
    return replace(recipe, batch_size=batch_size, min_steps=min_steps), n_views
