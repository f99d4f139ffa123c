"""Compare what a GPU is about to store with the same views, made again by the plainest path.

Threads, streams, graphs and compiled kernels can go wrong without raising an error, and a wrong
token gets a valid checksum like any other.
"""

from collections.abc import Mapping

import torch
from jaxtyping import Float
from torch import Tensor

from cache.quantisers import Arrays, Quantiser
from stages.backbones.backbone import Backbone, Pixels
from stages.embed.probes import N_REGIONS
from stages.images.views import REGIONS

CHECKED_DEVICES = ("cuda", "mps")
TOLERANCE = 0.03  # In cosine distance, beyond what quantising costs.


def embed_plainly(
    backbone: Backbone, pixels: Mapping[str, Pixels], stored: Mapping[str, Arrays]
) -> dict[str, Arrays]:
    """The true tokens of one photo's views. A probe is of the regions that were stored."""
    true = {}
    for view, shown in pixels.items():
        if view == REGIONS:
            regions = stored[view]["regions"].to(backbone.device).long()
            cls, patches = backbone.embed_apart(shown, regions, N_REGIONS, plainly=True)
        else:
            cls, patches = backbone.embed(shown, plainly=True)
        true[view] = {"cls": cls, "patches": patches}
    return true


def disagreement(stored: Arrays, true: Arrays, quantiser: Quantiser) -> float:
    """How much further a view's stored arrays are from its true tokens than they should be."""
    excess = _distance(stored["cls"].float(), true["cls"])
    if "tokens" in stored:
        found, least = (
            _distance(quantiser.decode(arrays, torch.float32), true["patches"])
            for arrays in (stored, quantiser.encode(true["patches"]))
        )
        excess = excess.maximum(found - least)
    return float(excess.nan_to_num(torch.inf))


def _distance(
    found: Float[Tensor, "*batch width"], true: Float[Tensor, "*batch width"]
) -> Float[Tensor, ""]:
    return 1 - torch.cosine_similarity(found, true, dim=-1).mean()
