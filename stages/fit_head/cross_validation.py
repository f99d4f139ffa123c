"""Cross-validate a setting. Each fold's head is settled, grounded and trained from scratch."""

import numpy as np
from jaxtyping import Int

from cache.errors import PipelineError
from stages.console import note
from stages.data.features import Features
from stages.data.folds import stratified_folds
from stages.devices import choose_device, own_random_state
from stages.fit_head.calibration import Scored
from stages.fit_head.config import FitConfig
from stages.fit_head.feed import Feed
from stages.fit_head.folds import scored_folds
from stages.images.views import EVAL
from stages.models.heads import network_of
from stages.models.recipe import Recipe
from stages.models.tasks import Logits

N_FOLDS, MAX_GROUPS = 5, 100


def with_held_out_splits(features: Features) -> Features:
    """Train on every labelled photo, in the one view that they all have."""
    ids = np.concatenate([features.ids(split) for split in ("train", "val", "test")])
    return features.training_on(ids[features.labels(features.classes)[ids] >= 0], [EVAL])


def cross_validate(
    features: Features, config: FitConfig, by_group: bool, device_name: str | None
) -> tuple[np.ndarray, Int[np.ndarray, " image"], Logits]:
    """Return the training images, the fold of each, and its logits when that fold was held out."""
    ids, device = features.ids("train"), choose_device(device_name)
    folds = _groups(features) if by_group else _folds(features, config)
    views = features.training_views
    recipe = config.resolve(len(ids), len(views))

    def settled(rest: Features) -> Recipe:
        return network_of(recipe).adapt(recipe, rest, config.changes, device)

    feed, pieces = Feed(features, ids, views, device, config.memory_gb), []
    with own_random_state(device):
        for scored in scored_folds(feed, folds, settled, config.seed):
            if not isinstance(scored, Scored):
                raise scored
            pieces.append(scored)
    ids, logits, _ = Scored.joined(pieces)
    return ids, np.sort(folds), logits


def _folds(features: Features, config: FitConfig) -> Int[np.ndarray, " image"]:
    n_folds = N_FOLDS if config.folds is None else config.folds
    if not n_folds:
        raise PipelineError("--folds must be at least 2 to cross-validate.")
    folds = stratified_folds(features, features.ids("train"), n_folds, config.seed)
    if not folds.any():
        raise PipelineError(
            f"The training photos of {features.location} are too few to fold, or all of one group. "
            "Add photos of other groups, or pass --with-test."
        )
    if folds.max() + 1 < n_folds:
        note(f"Groups stay whole, and there are photos or groups for only {folds.max() + 1} folds.")
    return folds


def _groups(features: Features) -> Int[np.ndarray, " image"]:
    names = np.array(features.named_groups(features.ids("train")))
    if None in names:
        raise PipelineError(
            "--by-group needs a group for every photo. Give them in a `group` column, or with "
            "--group-column or --group-by-folder, and run `pipeline embed` again."
        )
    groups, folds = np.unique(names, return_inverse=True)
    if not 2 <= len(groups) <= MAX_GROUPS:
        raise PipelineError(
            f"--by-group needs 2 to {MAX_GROUPS} groups, and the training photos have "
            f"{len(groups):,}. "
            + (
                "Pass --with-test."
                if len(groups) < 2
                else "Use --folds, which also keeps groups whole."
            )
        )
    return folds
