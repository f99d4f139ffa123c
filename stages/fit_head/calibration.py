"""Images that a head was not shown, which set what its confidences and novelty mean."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from stages.data.features import Features
from stages.models.heads import Head
from stages.models.novelty import Bank, novelty
from stages.models.tasks import Targets, scale

MAX_HELD_OUT = 5000
MIN_TO_CALIBRATE = 6  # A temperature from fewer images is worse than none.
DARK_SHARE = 0.95  # Of held-out clean images, that are to show no evidence...
MAX_WITHHELD = 0.25  # ...unless that would withhold it from more of the findings than this.
FAMILIAR_SHARE = 0.98  # Of held-out images, below the novelty threshold.


class Scored(NamedTuple):
    ids: np.ndarray
    logits: Float[Tensor, "image class"]
    nearness: Float[Tensor, " image"]  # To the images that the head was shown.

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        ids, logits, nearness = zip(*pieces, strict=True)
        return cls(np.concatenate(ids), torch.cat(logits), torch.cat(nearness))


def hold_out(features: Features, share: float, seed: int) -> np.ndarray:
    """Choose training images, in whole groups, leaving each class at least half of its own."""
    ids, labels = features.ids("train"), features.labels(features.classes)
    groups: dict[int, list[int]] = {}
    for id in ids:
        groups.setdefault(features.groups[id], []).append(id)
    members = list(groups.values())
    spare = np.bincount(labels[ids]) // 2
    wanted, held = min(MAX_HELD_OUT, round(share * len(ids))), list[int]()
    for index in np.random.default_rng(seed).permutation(len(members)):
        if len(held) >= wanted:
            break
        taken = np.bincount(labels[members[index]], minlength=len(spare))
        if (taken <= spare).all():
            spare -= taken
            held += members[index]
    return ids[np.isin(ids, held)]


@torch.no_grad()
def score(head: Head, features: Features, ids: np.ndarray, device: torch.device) -> Scored:
    head.eval()
    shown = features.ids("train")
    bank, pieces = Bank.fit(head, features, shown[~np.isin(shown, ids)], device), []
    for piece, views in features.views(ids, device):
        output = head(views.tokens, views.cls)
        nearness = bank(head.describe(output, views.cls))
        pieces.append(Scored(piece, output.logits.cpu(), nearness.cpu()))
    return Scored.joined(pieces)


def calibrate(head: Head, features: Features, scored: Scored) -> dict[str, float]:
    """The fields of a model's card that held-out images decide."""
    task, logits, n_images = head.task, scored.logits, len(scored.ids)
    label_sets = torch.from_numpy(features.label_sets(features.classes)[scored.ids])
    targets = task.targets(label_sets, logits.shape[1])
    scaling = task.calibrate(logits, targets) if n_images >= MIN_TO_CALIBRATE else {}
    probabilities = task.activate(scale(logits, **scaling))
    novelties = novelty(scored.nearness, task.certainty(probabilities))
    # A few images' quantile is too low for new ones, so it is raised by their standard error.
    error = (novelties.std() if n_images > 1 else 1) / n_images**0.5
    chosen = task.choose(probabilities)
    return scaling | {
        "novelty_threshold": float(novelties.quantile(FAMILIAR_SHARE) + error),
        "evidence_threshold": _evidence_threshold(probabilities, chosen, targets, head.clean.cpu()),
        "held_out_top1": 100 * float((chosen == targets).all(1).float().mean()),
        "n_held_out": n_images,
    }


def _evidence_threshold(
    probabilities: Float[Tensor, "image class"],
    chosen: Bool[Tensor, "image class"],
    targets: Targets,
    clean: Bool[Tensor, " class"],
) -> float:
    """The probability of a finding that clean images seldom reach."""
    strengths, has_finding = (probabilities * ~clean).amax(1), (targets * ~clean).any(1)
    is_found = has_finding & (chosen & ~clean).any(1)
    if has_finding.all() or not is_found.any():
        return 0.0
    rarely = strengths[~has_finding].quantile(DARK_SHARE, interpolation="higher")
    return float(rarely.minimum(strengths[is_found].quantile(MAX_WITHHELD)))
