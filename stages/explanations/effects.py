"""Measure what each part of a photo contributes: hide it, and run the backbone again."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from stages.images.edits import blend_patches, keep_patches
from stages.images.pixels import Picture
from stages.models.network import Network

MAX_EDITS = 9  # With the photo itself, ten passes.


def logits_without(
    network: Network, picture: Picture, regions: Bool[Tensor, "part patch"]
) -> tuple[Float[Tensor, "part class"], Float[Tensor, " part"]]:
    """The logits with each part hidden, and the part's share of what was hidden with it.

    Beyond the budget, the smallest parts are hidden together.
    """
    areas, grid, grey = regions.sum(1), network.backbone.grid, network.backbone.mean
    edit_of = areas.argsort(descending=True, stable=True).argsort().clamp_max(MAX_EDITS - 1)
    hidden = torch.stack([regions[edit_of == n].any(0) for n in range(int(edit_of.max()) + 1)])
    shares, hidden = areas / hidden.sum(1)[edit_of], hidden.to(grey.device)
    pixels = network.view([picture])[0].expand(len(hidden), -1, -1, -1)
    if network.model.head.n_parts > 1:
        edited = keep_patches(pixels, ~hidden, grid, grey)
    else:  # A grey hole would pass for a finding, which also spills into the patches around it.
        edited = blend_patches(pixels, grid.blur(hidden.float(), 3) == 0, grid, grey)
    return network.judge(edited).output.logits.cpu()[edit_of], shares
