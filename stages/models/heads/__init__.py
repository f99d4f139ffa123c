"""The heads. Each registers itself, here or in a package of its own."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from importlib.metadata import entry_points

from cache.errors import PipelineError
from stages.models.heads.base import IN_EVIDENCE, Head, HeadOutput, Shape
from stages.models.recipe import Recipe
from stages.models.tasks import Task

__all__ = ["IN_EVIDENCE", "Head", "HeadOutput", "Shape", "build_head", "find_recipe", "register"]

ENTRY_POINTS = "pipeline.heads"

_registry: dict[tuple[str, str], tuple[Recipe, type[Head]]] = {}
_defaults: dict[str, str] = {}


def register[Network: type[Head]](
    recipe: Recipe, *, default: bool = False
) -> Callable[[Network], Network]:
    """Offer a network as `--head HEAD --recipe NAME`. A head's only recipe is its default."""

    def add(network: Network) -> Network:
        _registry[recipe.head, recipe.name] = recipe, network
        if default or recipe.head not in _defaults:
            _defaults[recipe.head] = recipe.name
        return network

    return add


def recipes() -> dict[tuple[str, str], Recipe]:
    """Every recipe, by its head and its name."""
    _import_heads()
    return {key: _registry[key][0] for key in sorted(_registry)}


def find_recipe(head: str, name: str | None = None) -> Recipe:
    known = recipes()
    if head not in _defaults:
        raise PipelineError(
            f"--head must be one of {', '.join(sorted(_defaults))}, not {head!r}. For a head of "
            "your own, import its file or install its package."
        )
    if (key := (head, name or _defaults[head])) not in known:
        names = ", ".join(name for of, name in known if of == head)
        raise PipelineError(f"--head {head} has no recipe {name!r}. It has {names}.")
    return known[key]


def network_of(recipe: Recipe) -> type[Head]:
    return _registry[recipe.head, recipe.name][1]


def build_head(recipe: Recipe, shape: Shape, task: Task) -> Head:
    return network_of(recipe)(recipe, shape, task)


@functools.cache
def _import_heads() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    for entry in entry_points(group=ENTRY_POINTS):
        entry.load()
