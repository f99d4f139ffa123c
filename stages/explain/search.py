"""Find each class's exemplars, and the prototypes in use, as the training images stream past."""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional as F

from stages.explanations.exemplars import NONE, Index
from stages.explanations.overlays import TILE
from stages.explanations.parts import claims
from stages.models.heads import Head, HeadOutput

EXEMPLARS_PER_SLOT = 4
MAX_PER_CLASS = 65_500 // TILE  # A JPEG is no wider.
CLEAR_PATCHES, CLEAR = 4, 0.4  # A part in clear view leads by this much, on its best few patches.
SLIVER_PENALTY = 1000  # More than any difference in similarity.


def clarity(claimed: Float[Tensor, "batch part patch"]) -> Float[Tensor, "batch part"]:
    return claimed.topk(min(CLEAR_PATCHES, claimed.shape[2])).values.clamp_min(0).mean(-1)


class Search:
    """A class has a slot for each of its prototypes, then one for each part.

    A prototype's slot keeps the parts nearest to it, those in clear view first. A part's slot keeps
    the images in which that part is clearest and votes most surely for the class.
    """

    def __init__(self, head: Head) -> None:
        self._head, self._n_parts = head, head.n_parts
        self._chosen, self._n_prototypes = torch.zeros_like(head.kept), head.prototypes_per_class
        n_slots = self._n_prototypes + self._n_parts
        depth = min(EXEMPLARS_PER_SLOT, max(1, MAX_PER_CLASS // n_slots))
        shape = head.shape.n_classes, n_slots, depth
        self._scores = np.full(shape, -np.inf, np.float32)
        self._ids, self._parts = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        self._vectors = np.zeros((*shape, head.shape.width), np.float16)
        self._claims = np.zeros((*shape, head.shape.grid.n_patches), np.float16)

    def add(self, ids: np.ndarray, labels: Int[np.ndarray, " batch"], output: HeadOutput) -> None:
        claimed = claims(output.maps[..., : self._n_parts], output.evidence).mT
        scores = self._score(output, claimed, torch.from_numpy(labels).to(claimed.device))
        is_clean = self._head.clean[torch.from_numpy(labels).to(claimed.device)]
        scores = scores.masked_fill(is_clean[:, None, None], -torch.inf)
        best, parts = (values.cpu().numpy() for values in scores.max(-1))
        vectors = F.normalize(output.vectors, dim=-1).cpu().numpy()
        on_host = claimed.cpu().numpy()
        for row, label in enumerate(labels):
            slots = np.flatnonzero(best[row] > self._scores[label].min(-1))
            at, winners = (label, slots, self._scores[label, slots].argmin(-1)), parts[row, slots]
            self._scores[at], self._ids[at], self._parts[at] = best[row, slots], ids[row], winners
            self._vectors[at], self._claims[at] = vectors[row, winners], on_host[row, winners]

    def result(self) -> tuple[Index, Float[np.ndarray, "exemplar patch"]]:
        """The exemplars, best first in each slot, and the patches that each one's part claims."""
        order = np.argsort(-self._scores, kind="stable")
        shown, kept = np.isfinite(np.take_along_axis(self._scores, order, -1)), self._kept()
        shown[:, : self._n_prototypes] &= self._head.by_class(kept).numpy()[..., None]
        labels, slots, ranks = shown.nonzero()
        at = labels, slots, order[labels, slots, ranks]
        prototypes = np.where(slots < self._n_prototypes, slots, NONE)
        found = self._parts[at], self._ids[at], self._vectors[at]
        return Index(labels.copy(), prototypes, *found, kept.numpy()), self._claims[at]

    def _score(
        self,
        output: HeadOutput,
        claimed: Float[Tensor, "batch part patch"],
        labels: Int[Tensor, " batch"],
    ) -> Float[Tensor, "batch slot part"]:
        """How well each of an image's parts would fill each slot of its class."""
        rows, n_parts = torch.arange(len(labels), device=labels.device), self._n_parts
        typical = output.votes[rows, :n_parts, labels] * clarity(claimed)
        own = torch.eye(n_parts, dtype=torch.bool, device=labels.device)
        scores = typical[:, None].where(own, -torch.inf)
        if self._n_prototypes:
            similarity = self._head.prototype_similarity(output.vectors[:, :n_parts])
            wins = F.one_hot(output.maps.argmax(-1), output.maps.shape[-1]).any(1)[:, :n_parts]
            self._chosen[similarity.argmax(-1)[wins]] = True
            nearness = self._head.by_class(similarity)[rows, :, labels].mT
            is_sliver = clarity(claimed)[:, None] < CLEAR
            scores = torch.cat([nearness - SLIVER_PENALTY * is_sliver, scores], 1)
        return scores.where(claimed.amax(-1)[:, None].half() > 0, -torch.inf)

    def _kept(self) -> Bool[Tensor, " prototype"]:
        """Those that some training part is nearest to. No class loses all of its own."""
        kept = self._chosen.cpu().clone()
        if self._n_prototypes:
            members = self._head.by_class(torch.arange(len(kept)))
            kept[members[~kept[members].any(1)]] = True
        return kept
