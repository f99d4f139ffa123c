"""The baseline for explanation measures: k-means on patch tokens, which uses no labels."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from stages.data.features import Features
from stages.kmeans import kmeans

N_TOKENS = 2**15


class KMeansParts:
    """One more cluster than there are parts. The one nearest to the border is the background."""

    def __init__(self, features: Features, n_parts: int, device: torch.device) -> None:
        n_patches = features.grid.n_patches
        ids = features.ids("train")[: max(1, N_TOKENS // n_patches)]
        tokens = torch.cat([views.tokens for _, views in features.views(ids, device)])
        centres, clusters = kmeans(F.normalize(tokens, dim=-1).flatten(0, 1)[None], n_parts + 1)
        members = F.one_hot(clusters[0], n_parts + 1).float()
        outwards = features.grid.centres(device).abs().amax(1).repeat(len(ids))
        self._centres = centres[0, (outwards @ members / members.sum(0).clamp_min(1)).argsort()]

    def __call__(
        self, tokens: Float[Tensor, "batch patch width"]
    ) -> tuple[Float[Tensor, "batch patch part"], Float[Tensor, "batch patch"]]:
        maps = F.one_hot((tokens @ self._centres.T).argmax(-1), len(self._centres)).float()
        return maps, 1 - maps[..., -1]
