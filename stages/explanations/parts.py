"""Which part a place belongs to, and the colour that stands for each part."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from stages.models.heads import IN_EVIDENCE

# Okabe and Ito's seven colours for colour-blind readers, then five of Paul Tol's muted ones.
# Pictures number the parts too, so colour is never the only cue.
PALETTE = (
    *("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7"),
    *("#332288", "#882255", "#999933", "#44aa99", "#aa4499"),
)
_LIGHT = PALETTE[0], PALETTE[1], PALETTE[3], PALETTE[6], PALETTE[9], PALETTE[10]


def colour(part: int) -> str:
    return PALETTE[part % len(PALETTE)]


def ink(part: int) -> str:
    """The colour of text on the part's own."""
    return "#111111" if colour(part) in _LIGHT else "#ffffff"


def claims(
    maps: Float[Tensor, "*place part"], evidence: Float[Tensor, " *place"]
) -> Float[Tensor, "*place part"]:
    """Positive where a place is evidence and the part wins it. Smooth, so it can be resampled."""
    first, second = F.pad(maps, (0, 1)).topk(2).values.split(1, -1)
    lead = maps - torch.where(maps == first, second, first)
    return torch.minimum(lead, 2 * (evidence[..., None] - IN_EVIDENCE))


def found(maps: Float[Tensor, "patch part"], evidence: Float[Tensor, " patch"]) -> list[int]:
    """The parts that claim some patch."""
    return (claims(maps, evidence) > 0).any(0).nonzero()[:, 0].tolist()
