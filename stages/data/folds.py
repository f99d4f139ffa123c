"""Divide photos into folds that keep each group, and each set of near copies, whole."""

import warnings

import numpy as np
from jaxtyping import Int

from stages.data.features import Features


def stratified_folds(
    features: Features, ids: np.ndarray, n_folds: int, seed: int
) -> Int[np.ndarray, " image"]:
    """Each photo's fold, from 0. With few groups, there are fewer folds."""
    from sklearn.model_selection import StratifiedGroupKFold

    groups, labels = features.groups[ids], features.labels(features.classes)[ids] + 1
    n_folds = min(n_folds, len(np.unique(groups)), int(np.bincount(labels).max()))
    folds = np.zeros(len(ids), int)
    if n_folds > 1:
        splitter = StratifiedGroupKFold(n_folds, shuffle=True, random_state=seed)
        with warnings.catch_warnings(action="ignore"):  # Of classes with fewer photos than folds.
            for fold, (_, members) in enumerate(splitter.split(ids, labels, groups)):
                folds[members] = fold
    return np.unique(folds, return_inverse=True)[1]


def folds_if_possible(
    features: Features, ids: np.ndarray, n_folds: int, seed: int
) -> Int[np.ndarray, " image"]:
    """The same, but photos that are all of one group are parted rather than left in one fold."""
    grouped = features.ungrouped() if are_one_group(features, ids) else features
    return stratified_folds(grouped, ids, n_folds, seed)


def are_one_group(features: Features, ids: np.ndarray) -> bool:
    return len(ids) > 1 and len(np.unique(features.groups[ids])) == 1
