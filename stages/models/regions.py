"""Read the region probes: which regions give their image's class when nothing else is seen?"""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional as F

from stages.data.features import Features
from stages.images.views import PROBES

IMAGES_PER_MEAN = 64
N_NEIGHBOURS = 3
FOCUSED_BELOW, DISTRACTED_ABOVE = 0.35, 0.55  # The rest's likeness to the whole, over evidence's.

Regions = Bool[Tensor, "probe region"]


class Probes:
    """Each probed image's regions, with the class token of each when it is seen alone."""

    def __init__(self, features: Features) -> None:
        ids, stored = features.read_section(PROBES, features.manifest.views[PROBES][0])
        is_training = torch.from_numpy(np.isin(ids, features.ids("train")))
        self.ids = ids[is_training.numpy()]
        self.regions: Int[Tensor, "probe patch"] = stored["regions"][is_training].long()
        self._alone: Float[Tensor, "probe region width"] = stored["cls"][is_training].float()
        self.n_regions, self._groups = self._alone.shape[1], features.groups[self.ids]
        labels = features.labels(features.classes)
        sample = np.union1d(
            self.ids, features.some_of_each_class(features.ids("train"), IMAGES_PER_MEAN)
        )
        whole = features.class_tokens(sample)
        sampled, self._labels = (torch.from_numpy(labels[at]) for at in (sample, self.ids))
        self._counts = sampled.bincount().clamp_min(1)[:, None]
        sums = torch.zeros(len(self._counts), whole.shape[1]).index_add(0, sampled, whole)
        self._means, self._whole = sums / self._counts, whole[np.searchsorted(sample, self.ids)]

    def giving_the_class(self) -> Regions:
        """The regions most like the other images of their image's class."""
        counts = self._counts[self._labels]
        others = (self._means[self._labels] * counts - self._whole) / (counts - 1).clamp_min(1)
        others = torch.where(counts > 1, others, self._whole)
        return _upper_half((self._centred(self._alone) * self._centred(others)[:, None]).sum(-1))

    def subject(self) -> Regions:
        """The regions most like their whole image: what the backbone takes it to be a photo of."""
        return _upper_half(F.cosine_similarity(self._alone, self._whole[:, None], dim=-1))

    def agreement(self) -> float:
        """How far the regions that give the class are the subject: 0 by chance, and at most 1."""
        return 2 * float((self.giving_the_class() == self.subject()).float().mean()) - 1

    def skills(self) -> tuple[float, float]:
        """How well the images' least and most telling regions name the class, from 0 to 1.

        A region is telling if it is near any class: choosing it by the label would leak that.
        """
        telling = (self._centred(self._alone) @ self._centred(self._means).T).amax(2)
        rows = torch.arange(len(telling))
        worst, best = (self._alone[rows, at] for at in (telling.argmin(1), telling.argmax(1)))
        return self._skill(worst), self._skill(best)

    def focus(self, evidence: Regions) -> float:
        """From 0 to 1: how far the class token is about the evidence, and not a busy scene."""

        def likeness(chosen: Regions) -> Tensor:
            mean = (self._alone * chosen[..., None]).sum(1) / chosen.sum(1, keepdim=True).clamp_min(
                1
            )
            return F.cosine_similarity(
                mean - mean.mean(0), self._whole - self._whole.mean(0)
            ).mean()

        rivalry = float(likeness(~evidence) / likeness(evidence).clamp_min(1e-3))
        return float(np.interp(rivalry, [FOCUSED_BELOW, DISTRACTED_ABOVE], [1, 0]))

    def _centred(self, vectors: Float[Tensor, "*batch width"]) -> Tensor:
        return F.normalize(vectors - self._means.mean(0), dim=-1)

    def _skill(self, vectors: Float[Tensor, "probe width"]) -> float:
        """Cohen's kappa of the labels of each vector's nearest neighbours from other groups."""
        labels, units = self._labels, F.normalize(vectors - vectors.mean(0), dim=-1)
        are_mates = torch.from_numpy(self._groups[:, None] == self._groups)
        similarity = (units @ units.T).masked_fill(are_mates, -2)
        nearest = similarity.topk(min(N_NEIGHBOURS, len(labels))).indices
        chance = (labels.bincount() / len(labels)).square().sum()
        agreement = (labels[nearest] == labels[:, None]).float().mean()
        return float((agreement - chance) / (1 - chance).clamp_min(1e-6))


def _upper_half(scores: Float[Tensor, "probe region"]) -> Regions:
    return scores > (scores.amax(1, keepdim=True) + scores.amin(1, keepdim=True)) / 2
