"""Read the region probes: which regions give their image's class when nothing else is seen?"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional as F

from stages.data.features import Features
from stages.images.views import EVAL

IMAGES_PER_MEAN = 64
ABSENT_BELOW = 0.35  # Of the other classes' margin.
WHOLE_ABOVE = 0.5  # The least telling regions' skill at naming the class, over the most telling.
MIN_SKILL = 0.01  # Probes that cannot name the class say nothing of where it lies.
FOCUSED_BELOW, DISTRACTED_ABOVE = 0.35, 0.55  # The rest's likeness to the whole, over evidence's.


@dataclass(frozen=True)
class RegionVerdict:
    evidence: Bool[Tensor, "probe region"] | None  # None: every region is evidence.
    absent: int | None  # A class whose images hold nothing that others' backgrounds do not.
    focus: float = 1.0  # From 0 to 1: how far a whole image's class token is about its evidence.


def judge_regions(
    features: Features, ids: np.ndarray, regions: Float[Tensor, "probe region width"]
) -> RegionVerdict:
    """`regions` holds the class token of each region, seen alone, of the images `ids`."""
    all_labels = features.labels(features.classes)
    sample = np.union1d(ids, features.some_of_each_class(features.ids("train"), IMAGES_PER_MEAN))
    whole = torch.cat([arrays["cls"] for _, arrays in features.scan(EVAL, sample, 512)]).float()
    sampled, labels = (torch.from_numpy(all_labels[at]) for at in (sample, ids))
    counts = sampled.bincount()[:, None]
    means = torch.zeros(len(counts), whole.shape[1]).index_add(0, sampled, whole) / counts
    overall = means.mean(0)
    own = whole[np.searchsorted(sample, ids)]
    others = (means[labels] * counts[labels] - own) / (counts[labels] - 1).clamp_min(1)
    others = torch.where(counts[labels] > 1, others, own)

    units = F.normalize(regions - overall, dim=-1)
    scores = (units * F.normalize(others - overall, dim=-1)[:, None]).sum(-1)
    for_each = units @ F.normalize(means - overall, dim=-1).T
    absent = _absent_class(scores.amax(1), for_each.amax(1), labels)
    shown = labels != (-1 if absent is None else absent)
    if _is_all_object(for_each[shown].amax(2), regions[shown], labels[shown]):
        return RegionVerdict(None, None)
    middle = (scores.amax(1, keepdim=True) + scores.amin(1, keepdim=True)) / 2
    evidence = scores > middle
    return RegionVerdict(evidence, absent, _focus(own[shown], regions[shown], evidence[shown]))


def _focus(
    whole: Float[Tensor, "probe width"],
    regions: Float[Tensor, "probe region width"],
    evidence: Bool[Tensor, "probe region"],
) -> float:
    """A small object in a busy scene leaves the class token describing the scene."""

    def likeness(chosen: Tensor) -> Tensor:
        mean = (regions * chosen[..., None]).sum(1) / chosen.sum(1, keepdim=True).clamp_min(1)
        return F.cosine_similarity(mean - mean.mean(0), whole - whole.mean(0)).mean()

    rivalry = float(likeness(~evidence) / likeness(evidence).clamp_min(1e-3))
    return float(np.interp(rivalry, [FOCUSED_BELOW, DISTRACTED_ABOVE], [1, 0]))


def _absent_class(
    own_best: Float[Tensor, " probe"],
    best_for_each: Float[Tensor, "probe class"],
    labels: Int[Tensor, " probe"],
) -> int | None:
    """Find a class for which other classes' images have regions as good as its own images' best."""
    members = F.one_hot(labels, best_for_each.shape[1]).float()
    counts = members.sum(0)
    own = own_best @ members / counts
    margins = own - (best_for_each * (1 - members)).sum(0) / (1 - members).sum(0)
    at_most = (margins + 3 * (own_best - own[labels]).std() / counts.sqrt()).nan_to_num(torch.inf)
    lowest = int(at_most.argmin())
    rest = torch.cat([margins[:lowest], margins[lowest + 1 :]]).nanmedian()
    return lowest if counts[lowest] > 2 and at_most[lowest] < ABSENT_BELOW * rest else None


def _is_all_object(
    telling: Float[Tensor, "probe region"],
    regions: Float[Tensor, "probe region width"],
    labels: Int[Tensor, " probe"],
) -> bool:
    """`telling` is each region's best score for any class: choosing by label would leak it."""
    rows = torch.arange(len(labels))
    worst, best = (
        _skill(regions[rows, at], labels) for at in (telling.argmin(1), telling.argmax(1))
    )
    return max(worst, MIN_SKILL) > WHOLE_ABOVE * best


def _skill(vectors: Float[Tensor, "probe width"], labels: Int[Tensor, " probe"]) -> float:
    """How much more often than by chance a vector's nearest neighbours share its label."""
    units = F.normalize(vectors - vectors.mean(0), dim=-1)
    nearest = (units @ units.T).fill_diagonal_(-2).topk(min(3, len(labels))).indices
    chance = (labels.bincount() / len(labels)).square().sum()
    return float((labels[nearest] == labels[:, None]).float().mean() - chance)
