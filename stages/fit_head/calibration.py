"""Images held out from training, which set what confidences and novelty mean."""

from collections import defaultdict

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from stages.fit_head.corpus import Corpus
from stages.fit_head.heads import Head
from stages.fit_head.novelty import Bank, describe

MOST_HELD_OUT = 5000
LEAST_TO_FIT = 6  # A temperature from fewer images is worse than none.
FAMILIAR_SHARE = 0.98  # Of held-out images, below the novelty threshold.


def hold_out(corpus: Corpus, share: float, seed: int) -> np.ndarray:
    """Choose training images, in whole groups, leaving each class at least half of its own."""
    ids, labels = corpus.ids("train"), corpus.labels(corpus.classes)
    groups = defaultdict(list)
    for id, group in zip(ids, corpus.images["group"].take(ids).to_pylist(), strict=True):
        groups[id if group is None else group].append(id)
    members = list(groups.values())
    spare = np.bincount(labels[ids]) // 2
    wanted, held = min(MOST_HELD_OUT, round(share * len(ids))), list[int]()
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
    head: Head, corpus: Corpus, ids: np.ndarray, device: torch.device
) -> dict[str, float]:
    """Set the temperature and the novelty threshold on images that the head has not been shown."""
    head.eval()
    readings = (head(views.tokens, views.cls) for _, views in corpus.views(ids, device))
    pieces = [(reading.logits, describe(reading)) for reading in readings]
    logits = torch.cat([piece for piece, _ in pieces]).cpu()
    labels = torch.from_numpy(corpus.labels(corpus.classes)[ids])
    temperature = best_temperature(logits, labels) if len(ids) >= LEAST_TO_FIT else 1.0
    shown = corpus.ids("train")
    bank = Bank.fit(head, corpus, shown[~np.isin(shown, ids)], device)
    novelty = torch.cat([bank(parts, (piece / temperature).softmax(1)) for piece, parts in pieces])
    # A few images' quantile is too low for new ones, so it is raised by their standard error.
    threshold = novelty.quantile(FAMILIAR_SHARE) + novelty.std().nan_to_num(1) / len(ids) ** 0.5
    return {
        "temperature": temperature,
        "novelty_threshold": float(threshold),
        "held_out_top1": 100 * float((logits.argmax(1) == labels).float().mean()),
    }


def best_temperature(logits: Float[Tensor, "image class"], labels: Int[Tensor, " image"]) -> float:
    """Minimise the log loss. Targets allow for one unseen error, so few images claim little."""
    from scipy.optimize import minimize_scalar

    runner_up = logits.scatter(1, labels[:, None], -torch.inf).argmax(1)
    doubt = 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        scaled = logits.double() / np.exp(log_temperature)
        hit, miss = (F.cross_entropy(scaled, target) for target in (labels, runner_up))
        return float((1 - doubt) * hit + doubt * miss)

    return float(np.exp(minimize_scalar(loss, bounds=(-5, 5), method="bounded").x))
