"""ComFe's score, max over patches i of Σ_j A[i,j] p(y|P_j), without a patch-by-class tensor."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

VALUES_AT_ONCE = {"cpu": 2**18, "mps": 2**26, "cuda": 2**26}


def peak_scores(
    maps: Float[Tensor, "batch patch part"], votes: Float[Tensor, "batch part class"]
) -> Float[Tensor, "batch class"]:
    """The winning patches are found without gradient, a few images at a time."""
    if torch.compiler.is_exporting():  # An exported graph must serve any batch size.
        return (maps @ votes).amax(1)
    with torch.no_grad():
        n_images = max(1, VALUES_AT_ONCE[maps.device.type] // (maps.shape[1] * votes.shape[2]))
        pieces = zip(maps.split(n_images), votes.split(n_images), strict=True)
        winners = torch.cat([(p.mT @ a.mT).max(-1).indices for a, p in pieces])
    return (_Rows.apply(maps, winners, n_images) * votes.mT).sum(-1)


class _Rows(torch.autograd.Function):
    """A gather whose gradient is deterministic on CUDA, where the stock one adds atomically."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, winners: Tensor, n_images: int) -> Tensor:
        ctx.save_for_backward(winners)
        ctx.n_patches, ctx.n_images = maps.shape[1], n_images
        return maps.gather(1, winners[..., None].expand(-1, -1, maps.shape[2]))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        patches = torch.arange(ctx.n_patches, device=gradient.device)[:, None]
        pieces = zip(*(t.split(ctx.n_images) for t in (*ctx.saved_tensors, gradient)), strict=True)
        return (
            torch.cat([(won[:, None] == patches).to(g.dtype) @ g for won, g in pieces]),
            None,
            None,
        )
