"""The edits: which patches each keeps, of which photos, and what takes the place of the rest."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from stages.audit import regions
from stages.audit.regions import Regions
from stages.audit.sample import SEED, Sample
from stages.data.rates import Outcomes
from stages.images.edits import blend_patches, keep_patches
from stages.images.geometry import Grid
from stages.models.network import Pixels

MIN_PAIRS = 6  # Fewer could not beat chance even if they all agreed.
CAPTIONS = {
    "whole": "The photo as the model sees it",
    "evidence_kept": "Only the evidence",
    "evidence_removed": "All but the evidence",
    "random_kept": "Only a random region of the same area",
    "random_removed": "All but that random region",
    "corners_kept": "Only the corners",
    "object_removed": "The marked finding painted out",
    "evidence_swapped": "The evidence, set in a photo of another class",
    "object_swapped": "What is marked, set in a photo of another class",
    "centre_swapped": "With the corners of a photo of another class",
}

Viewer = Callable[[np.ndarray], Pixels]  # From places in the sample to their photos.


@dataclass(frozen=True)
class Edit:
    kept: Regions
    applies: Outcomes
    lenders: Int[np.ndarray, " photo"] | None = None  # Whose pixels fill the rest. Else it is grey.
    withheld: Regions | None = None  # What they do not lend.
    is_blended: bool = False  # Whether the fill is shaded to meet what is kept without a seam.


def plan_edits(sample: Sample) -> dict[str, Edit]:
    """At most seven, and each costs a pass of the backbone."""
    everyone = np.ones(len(sample.ids), bool)
    corners = regions.corners(sample.grid).expand(len(sample.ids), -1)
    edits = {} if sample.evidence is None else _of_evidence(sample, sample.evidence)
    if sample.objects is None:
        edits["corners_kept"] = Edit(corners, everyone)
        edits["centre_swapped"] = _swap(sample, ~corners)
    else:
        objects = _holes(sample, sample.objects)
        edits["corners_kept"] = Edit(corners & ~objects, everyone)
        edits["object_swapped"] = _swap(sample, _with_margin(sample, sample.objects))
        if sample.seeks_findings:
            is_known = sample.objects.any(1).numpy() | sample.is_clean
            edits["object_removed"] = _removal(sample, objects, is_known)
    return {name: edit for name, edit in edits.items() if edit.applies.any()}


def apply(
    edit: Edit, rows: np.ndarray, view: Viewer, grid: Grid, grey: Float[Tensor, "3 1 1"]
) -> Pixels:
    """Edit some of the sample's photos."""
    own, fill = view(rows), grey if edit.lenders is None else view(edit.lenders[rows])
    if edit.withheld is not None:
        fill = keep_patches(fill, ~edit.withheld[rows].to(own.device), grid, grey)
    keep = blend_patches if edit.is_blended else keep_patches
    return keep(own, edit.kept[rows].to(own.device), grid, fill)


def _of_evidence(sample: Sample, evidence: Regions) -> dict[str, Edit]:
    everyone, holes = np.ones(len(sample.ids), bool), _holes(sample, evidence)
    random = regions.random_like(holes, sample.grid, torch.Generator().manual_seed(SEED))
    edits = {}
    for name, region in (("evidence", holes), ("random", random)):
        edits[f"{name}_kept"] = Edit(region, everyone)
        edits[f"{name}_removed"] = _removal(sample, region, everyone)
    if not sample.seeks_findings:
        edits["evidence_swapped"] = _swap(sample, evidence)
    return edits


def _removal(sample: Sample, region: Regions, applies: Outcomes) -> Edit:
    """A grey hole would pass for a finding, so that is painted over from another, clean photo."""
    clean = np.flatnonzero(sample.is_clean)
    if not len(clean):
        return Edit(~region, applies, is_blended=sample.seeks_findings)
    following = clean[(clean.searchsorted(np.arange(len(applies))) + 1) % len(clean)]
    lenders = np.where(sample.is_clean[sample.donors], sample.donors, following)
    return Edit(~region, applies, lenders, is_blended=True)


def _swap(sample: Sample, region: Regions) -> Edit:
    """It tells something only if the model knows both photos, and both regions are known."""
    has_region = region.any(1).numpy()
    is_fair = sample.is_paired & has_region & (has_region | sample.is_clean)[sample.donors]
    return Edit(
        region, is_fair & (is_fair.sum() >= MIN_PAIRS), sample.donors, region[sample.donors]
    )


def _holes(sample: Sample, region: Regions) -> Regions:
    """A clean photo borrows its donor's region, so that having a hole does not tell the class."""
    borrows = torch.from_numpy(sample.is_clean) & ~region.any(1)
    return _with_margin(sample, region[sample.donors].where(borrows[:, None], region))


def _with_margin(sample: Sample, region: Regions) -> Regions:
    """A finding of a patch or two spills into its neighbours, and is seen against them."""
    return regions.widened(region, sample.grid) if sample.seeks_findings else region
