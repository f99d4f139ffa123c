"""Images held out from training, which set what confidences and novelty mean."""

from collections import defaultdict

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from stages.data.features import Features
from stages.models.heads import Head
from stages.models.novelty import Bank, describe
from stages.models.tasks import Targets

MAX_HELD_OUT = 5000
MIN_TO_CALIBRATE = 6  # A temperature from fewer images is worse than none.
DARK_SHARE = 0.95  # Of held-out clean images, that are to show no evidence...
MAX_WITHHELD = 0.25  # ...unless that would withhold it from more of the findings than this.
FAMILIAR_SHARE = 0.98  # Of held-out images, below the novelty threshold.


def hold_out(features: Features, share: float, seed: int) -> np.ndarray:
    """Choose training images, in whole groups, leaving each class at least half of its own."""
    ids, labels = features.ids("train"), features.labels(features.classes)
    groups = defaultdict(list)
    for id, group in zip(ids, features.images["group"].take(ids).to_pylist(), strict=True):
        groups[id if group is None else group].append(id)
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
def calibrate(
    head: Head, features: Features, ids: np.ndarray, device: torch.device
) -> dict[str, float]:
    """Set the temperature and the novelty threshold on images that the head has not been shown."""
    head.eval()
    outputs = (head(views.tokens, views.cls) for _, views in features.views(ids, device))
    pieces = [(output.logits, describe(output)) for output in outputs]
    logits, task = torch.cat([piece for piece, _ in pieces]).cpu(), head.task
    label_sets = torch.from_numpy(features.label_sets(features.classes)[ids])
    targets, scaling = task.targets(label_sets, logits.shape[1]), {"temperature": 1.0, "bias": 0.0}
    if len(ids) >= MIN_TO_CALIBRATE:
        scaling |= task.calibrate(logits, targets)
    probabilities = task.activate(logits / scaling["temperature"] + scaling["bias"])
    shown = features.ids("train")
    bank = Bank.fit(head, features, shown[~np.isin(shown, ids)], device)
    novelty = bank(
        torch.cat([parts for _, parts in pieces]), task.certainty(probabilities).to(device)
    )
    # A few images' quantile is too low for new ones, so it is raised by their standard error.
    threshold = (
        novelty.quantile(FAMILIAR_SHARE) + (novelty.std() if len(ids) > 1 else 1) / len(ids) ** 0.5
    )
    chosen = task.choose(probabilities)
    is_right = (chosen == targets).all(1)
    return scaling | {
        "novelty_threshold": float(threshold),
        "evidence_threshold": _evidence_threshold(probabilities, chosen, targets, head.clean.cpu()),
        "held_out_top1": 100 * float(is_right.float().mean()),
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
