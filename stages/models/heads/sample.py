"""Train on a few of a view's patches, since most are plainly clean and teach the same thing."""

import torch
from jaxtyping import Float
from torch import Tensor

from stages.data.features import Tokens

KEPT_SHARE, MIN_KEPT = 1 / 4, 32
RUN = 8  # Of a default view's 256 patches, this leaves 64 kept and 24 drawn.


class PatchSample:
    """Patches are ranked, and the highest are all kept.

    The rest are cut into runs of neighbouring ranks. One is drawn from each, to stand in for it.
    """

    tokens: Float[Tensor, "batch sample width"]

    def __init__(self, tokens: Tokens, priority: Float[Tensor, "batch patch"]) -> None:
        (n_views, n_patches), device = priority.shape, priority.device
        self._n_runs = max(0, n_patches - max(MIN_KEPT, int(KEPT_SHARE * n_patches))) // RUN
        self._n_kept = n_patches - RUN * self._n_runs
        self._ranked = priority.argsort(1, descending=True)
        kept, runs = self._kept_and_runs(self._ranked)
        drawn = runs.gather(2, torch.randint(RUN, (n_views, self._n_runs, 1), device=device))
        places = torch.cat([kept, drawn[..., 0]], 1)
        self.tokens = tokens[torch.arange(n_views, device=device)[:, None], places]

    def spread(self, values: Float[Tensor, "batch row sample"]) -> Float[Tensor, "batch row patch"]:
        """Give each patch the value of its stand-in."""
        kept, drawn = values.split([self._n_kept, self._n_runs], 2)
        ranked = torch.cat([kept, drawn.repeat_interleave(RUN, 2)], 2)
        return torch.empty_like(ranked).scatter(2, self._ranked[:, None].expand_as(ranked), ranked)

    def total(self, values: Float[Tensor, "batch row patch"]) -> Float[Tensor, "batch row sample"]:
        """Give each stand-in the sum of the values of the patches that it stands for."""
        kept, runs = self._kept_and_runs(values.gather(2, self._ranked[:, None].expand_as(values)))
        return torch.cat([kept, runs.sum(3)], 2)

    def _kept_and_runs(self, ranked: Float[Tensor, "*batch patch"]) -> tuple[Tensor, Tensor]:
        kept, rest = ranked.tensor_split([self._n_kept], -1)
        return kept, rest.unflatten(-1, (self._n_runs, RUN))
