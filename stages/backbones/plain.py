"""The plain vision transformer, for whose blocks each kind of device has a faster form."""

import copy
from typing import Any

from jaxtyping import Float
from timm.layers import Attention, Mlp, PatchEmbed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn


def has_plain_blocks(model: Any) -> bool:
    return type(model) is VisionTransformer and all(map(_is_plain, model.blocks))


def with_blocks(model: Any, blocks: nn.Module) -> Any:
    """A model that has these in place of all its blocks, and shares its weights."""
    cut = model.patch_embed
    if type(cut) is PatchEmbed:
        cut = _replaced(cut, proj=_PatchProduct(cut.proj))
    return _replaced(model, patch_embed=cut, blocks=nn.Sequential(blocks))


class _PatchProduct(nn.Module):
    """Patches do not overlap, so their convolution is one matrix product, which is faster."""

    def __init__(self, convolution: Any) -> None:
        super().__init__()
        width, _, *self.patch = convolution.weight.shape
        self.linear = nn.Linear(convolution.weight[0].numel(), width, device="meta")
        self.linear.weight = nn.Parameter(convolution.weight.flatten(1), requires_grad=False)
        self.linear.bias = convolution.bias

    def forward(
        self, pixels: Float[Tensor, "batch 3 y x"]
    ) -> Float[Tensor, "batch width row column"]:
        height, width = self.patch
        patches = pixels.unfold(2, height, height).unfold(3, width, width).movedim(1, 3)
        return self.linear(patches.flatten(3)).movedim(3, 1)


def _replaced(module: nn.Module, **layers: nn.Module) -> nn.Module:
    changed = copy.copy(module)
    changed._modules = module._modules | layers
    return changed


def _is_plain(block: Any) -> bool:
    if (type(block), type(block.attn), type(block.mlp)) != (Block, Attention, Mlp):
        return False
    attention = block.attn
    extras = attention.q_norm, attention.norm, getattr(attention, "gate", None), block.mlp.norm
    return (
        isinstance(block.norm1, nn.LayerNorm)
        and repr(block.mlp.act) in ("GELU()", repr(nn.GELU()))  # timm's own, or PyTorch's.
        and block.mlp.fc1.bias is not None
        and all(isinstance(extra, nn.Identity | None) for extra in extras)
    )
