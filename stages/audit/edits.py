"""The edits: which patches each keeps, of which photos, and what takes the place of the rest."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from stages.audit import regions
from stages.audit.regions import Regions
from stages.audit.sample import SEED, Sample
from stages.data.rates import Outcomes
from stages.images.geometry import Grid
from stages.images.pixels import keep_patches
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


@dataclass(frozen=True)
class Edit:
    kept: Regions
    applies: Outcomes
    fill: Literal["grey", "paint", "donor"] = "grey"
    withheld: Regions | None = None  # What each photo's donor does not lend.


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
            edits["object_removed"] = Edit(~objects, is_known, "paint")
    return {name: edit for name, edit in edits.items() if edit.applies.any()}


def apply(
    edit: Edit,
    rows: np.ndarray,
    own: Pixels,
    donors: Pixels,
    grid: Grid,
    grey: Float[Tensor, "3 1 1"],
) -> Pixels:
    """Edit the sample's `rows`, given their pixels and their donors'."""

    def keep(pixels: Pixels, kept: Regions, fill: Tensor) -> Pixels:
        return keep_patches(pixels, kept[rows].to(pixels.device), grid, fill)

    fill = grey
    if edit.fill == "paint":
        zero = torch.zeros_like(grey)
        known = keep(torch.ones_like(own), edit.kept, zero)
        fill = _painted(own * known, known, grey)
    elif edit.withheld is not None:
        fill = keep(donors, ~edit.withheld, grey)
    return keep(own, edit.kept, fill)


def _of_evidence(sample: Sample, evidence: Regions) -> dict[str, Edit]:
    """To a model that seeks findings, a grey hole would be one. Theirs are painted over."""
    everyone, holes = np.ones(len(sample.ids), bool), _holes(sample, evidence)
    random = regions.random_like(holes, sample.grid, torch.Generator().manual_seed(SEED))
    edits = {}
    for name, region in (("evidence", holes), ("random", random)):
        edits[f"{name}_kept"] = Edit(region, everyone)
        edits[f"{name}_removed"] = Edit(
            ~region, everyone, "paint" if sample.seeks_findings else "grey"
        )
    if not sample.seeks_findings:
        edits["evidence_swapped"] = _swap(sample, evidence)
    return edits


def _swap(sample: Sample, region: Regions) -> Edit:
    """It tells something only if the model knows both photos, and both regions are known."""
    has_region = region.any(1).numpy()
    is_fair = sample.is_paired & has_region & (has_region | sample.is_clean)[sample.donors]
    return Edit(region, is_fair & (is_fair.sum() >= MIN_PAIRS), "donor", region[sample.donors])


def _holes(sample: Sample, region: Regions) -> Regions:
    """A clean photo borrows its donor's region, so that having a hole does not tell the class."""
    borrows = torch.from_numpy(sample.is_clean) & ~region.any(1)
    return _with_margin(sample, region[sample.donors].where(borrows[:, None], region))


def _with_margin(sample: Sample, region: Regions) -> Regions:
    """A finding of a patch or two spills into its neighbours, and is seen against them."""
    return regions.widened(region, sample.grid) if sample.seeks_findings else region


def _painted(weighted: Pixels, known: Pixels, grey: Float[Tensor, "3 1 1"]) -> Pixels:
    """Fill in what is not known from ever coarser copies of the rest: pull-push interpolation."""
    size = weighted.shape[2:]
    if max(size) == 1:
        return torch.where(known > 0, weighted / known, grey)
    window = [min(2, side) for side in size]
    halved, halved_known = (F.avg_pool2d(x, window, ceil_mode=True) for x in (weighted, known))
    coarse = F.interpolate(_painted(halved, halved_known, grey), size, mode="bilinear")
    return weighted + (1 - known) * coarse
