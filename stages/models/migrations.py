"""Bring a model of an earlier format to the current one, in memory. Its files stay as they are."""

from dataclasses import fields
from typing import Any

import torch
from torch import Tensor

from stages.data.features import version_1_grid
from stages.models.heads import find_recipe
from stages.models.priors import PRIOR_TERMS

Stored = tuple[dict[str, Any], dict[str, Tensor]]  # A model's record and its weights.

_RENAMED = {"weights": "loss_weights", "least_steps": "min_steps", "fold_in": "holdout_until"}


def from_version_1(record: dict[str, Any], state: dict[str, Tensor]) -> Stored:
    """Version 1 had one label to a photo, and every head carried priors and all heads' settings."""
    old = {_RENAMED.get(name, name): value for name, value in record["recipe"].items()}
    own = [field.name for field in fields(find_recipe(old["head"], old["name"]))]
    state = dict(state)
    state["head.clean"] = state.pop("head.priors.absent")
    if old["network"] != "grounded" and not old["loss_weights"].keys() & PRIOR_TERMS:
        state = {name: value for name, value in state.items() if ".priors." not in name}
    shape = dict(record["shape"])
    shape["grid"] = version_1_grid(shape.pop("n_patches"))
    recipe = {name: old[name] for name in own if name in old}
    return record | {"recipe": recipe, "shape": shape, "task": "single"}, state


def from_version_2(record: dict[str, Any], state: dict[str, Tensor]) -> Stored:
    """Version 2 held evidence from masks to the same threshold in every photo."""
    if "head.priors.surround" in state:
        state = state | {"head.priors.peak_share": torch.zeros(())}
    return record, state


STEPS = (from_version_1, from_version_2)
