"""Decide, from the training photos alone, where a grounded head is to look for evidence."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from cache.errors import PipelineError
from stages.console import note
from stages.data.features import Features, places_in_class
from stages.data.truth import Truth
from stages.images.views import PROBES
from stages.models.clean import MIN_PHOTOS, find_clean_class
from stages.models.prediction import class_named
from stages.models.recipe import Recipe
from stages.models.regions import Probes
from stages.settings import setting

MAX_MASKS = 300
TEXTURE_SKILL = 0.25  # Of a photo's worst region, above which any piece of it tells the class.
HALFWAY = 0.5  # From chance to certainty.
SOURCES = {
    "object": "the regions that give the class when the backbone sees nothing else",
    "subject": "the region that each photo is of",
    "texture": "the whole photo",
    "patches": "the patches that stand out and score highest for a class",
    "labels": "the patches that score highest for each label",
    "masks": "what is like the regions that you marked",
    "gate": "all that the second pass sees",
}
WITHOUT_PRIOR = ("patches", "labels")  # These are learnt in training alone.


@dataclass(frozen=True, kw_only=True)
class GroundedRecipe(Recipe):
    """`ground` fills in whatever the user leaves unset."""

    clean_class: str | None = setting(
        None, 'The class that means "nothing here". By default, found from the photos.'
    )
    clean: bool = setting(True, "Look for such a class.")
    masks: int | None = setting(
        None,
        "Training photos whose masks or boxes steer the evidence. By default, your own do.",
        min=0,
    )
    evidence: str | None = setting(
        None,
        f"Where to look: {', '.join(SOURCES)}. By default, chosen from the photos.",
        choices=tuple(SOURCES),
    )


class Ungrounded(PipelineError):
    """The training photos cannot give the evidence that a recipe asks for."""


def ground[Grounded: GroundedRecipe](
    recipe: Grounded, features: Features, device: torch.device
) -> Grounded:
    """Afterwards, `clean` says whether there are clean photos to compare patches with."""
    n_masks = recipe.masks
    if n_masks is None:
        is_wanted = features.manifest.about.get("is_own") or recipe.evidence == "masks"
        n_masks = MAX_MASKS if is_wanted else 0
    clean_class = _clean_class(recipe, features, n_masks, device)
    has_clean = recipe.clean and len(clean_ids(features, clean_class)) > 0
    n_masks = len(marked_ids(features, clean_class, n_masks))
    source, reason = recipe.evidence, "as you asked"
    if source is None:
        source, reason = _source(features, has_clean, n_masks)
    if source == "gate" and not features.encoding.gate:
        raise PipelineError("--evidence gate needs a cache that was embedded --within a run.")
    recipe = replace(
        recipe, clean_class=clean_class, clean=has_clean, masks=n_masks, evidence=source
    )
    check_grounds(recipe, features)
    note(f"The evidence will be {SOURCES[source]}, {reason}.")
    return recipe


def has_probes(features: Features) -> bool:
    return features.images[f"{PROBES}_row"].take(features.ids("train")).is_valid().to_numpy().any()


def check_grounds(recipe: GroundedRecipe, features: Features) -> None:
    """A fold's training images may lack what the recipe was settled for."""
    if recipe.clean and not len(clean_ids(features, recipe.clean_class)):
        raise Ungrounded("No training photo is clean. Pass --no-clean.")
    if recipe.evidence == "masks" and not len(
        marked_ids(features, recipe.clean_class, recipe.masks or 0)
    ):
        raise Ungrounded(f"No training photo in {features.location} has a mask or a box to use.")
    if recipe.evidence in ("object", "subject") and not has_probes(features):
        raise Ungrounded(
            f"--evidence {recipe.evidence} needs region probes, and {features.location} has "
            "none. Run `pipeline embed` again with --probes 300."
        )


def clean_ids(features: Features, clean_class: str | None) -> np.ndarray:
    """The training images of the clean class, and those that are known to have no label."""
    classes, ids = features.classes, features.ids("train")
    clean = [len(classes), *([] if clean_class is None else [classes.index(clean_class)])]
    return ids[np.isin(features.labels(classes)[ids], clean)]


def marked_ids(features: Features, clean_class: str | None, limit: int) -> np.ndarray:
    """Training images with a mask or a box, from each class in turn."""
    if features.annotations is None or not limit:
        return np.zeros(0, int)
    ids = features.ids("train")
    ids = ids[Truth(features.annotations).are_marked(ids)]
    ids = ids[~np.isin(ids, clean_ids(features, clean_class))]
    turns = places_in_class(features.labels(features.classes)[ids])
    return ids[np.argsort(turns, kind="stable")[:limit]]


def _clean_class(
    recipe: GroundedRecipe, features: Features, n_masks: int, device: torch.device
) -> str | None:
    classes, given = features.classes, recipe.clean_class
    if given is not None and not recipe.clean:
        raise PipelineError("--clean-class and --no-clean contradict each other. Leave one out.")
    if not recipe.clean or (given not in classes and (given or "").lower() == "none"):
        return None
    if given is not None:
        return class_named(given, classes, "--clean-class")
    if len(clean_ids(features, None)) >= MIN_PHOTOS or features.encoding.gate:
        return None
    sets, marked = features.label_sets(classes), _marking_something(features, n_masks)
    found = find_clean_class(features, set(sets[marked].ravel().tolist()), device)
    if found is None or (sets[(sets == found).any(1)] >= 0).sum(1).max() > 1:
        return None
    note(
        f"Taking {classes[found]!r} for the clean class: other photos have a spot that is unlike "
        "its photos, and not the reverse. --clean-class names another, and --no-clean none."
    )
    return classes[found]


def _marking_something(features: Features, limit: int) -> np.ndarray:
    """Those of the marked images whose marks are not empty. Their classes cannot be clean."""
    ids = marked_ids(features, None, limit)
    if features.annotations is None or not len(ids):
        return ids
    whole = torch.eye(2, 3).expand(len(ids), -1, -1)
    regions = Truth(features.annotations).regions(ids, whole, features.grid)
    return ids[[at for at, shares in regions.items() if (shares > 0).any()]]


def _source(features: Features, has_clean: bool, n_masks: int) -> tuple[str, str]:
    if features.encoding.gate:
        return "gate", "since the cache was embedded --within a run"
    if n_masks:
        return "masks", f"in {n_masks:,} training photo(s). --masks 0 leaves those out"
    if has_clean:
        return "patches", "since there are clean photos to compare them with"
    if features.has_several_labels:
        return "labels", "since photos have several"
    if not has_probes(features):
        return "patches", "since the cache has no region probes"
    return probed_source(features)


def probed_source(features: Features) -> tuple[str, str]:
    """Whether the region probes show an `object`, a `texture` or only a `subject`, and why."""
    probes = Probes(features)
    (worst, best), error = probes.skills(), len(probes.ids) ** -0.5
    skills = (
        f"a photo's worst region names its class with skill {worst:.2f}, its best with {best:.2f}"
    )
    is_uneven = best - worst > max(worst, 0) + error  # The worst is clearly nearer to guessing.
    # Where the class is hard to name, the regions that seem to give it may be a chance pick.
    if is_uneven and (best + error >= HALFWAY or probes.agreement() > error):
        return "object", f"since {skills}"
    return "texture" if worst > TEXTURE_SKILL else "subject", f"since {skills}"


def lacks_object(recipe: GroundedRecipe, features: Features) -> bool:
    """Masks say where the evidence is. Only the probes say whether that is an object."""
    if recipe.evidence == "masks" and has_probes(features):
        return probed_source(features)[0] != "object"
    return recipe.evidence in ("subject", "texture")
