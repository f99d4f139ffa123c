"""The plain vision transformer, for whose blocks each kind of device has a faster form."""

import copy
from typing import Any

from timm.layers import Attention, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn


def has_plain_blocks(model: Any) -> bool:
    return type(model) is VisionTransformer and all(map(_is_plain, model.blocks))


def with_blocks(model: Any, blocks: nn.Module) -> Any:
    """A model that has these in place of all its blocks, and shares its other layers."""
    changed = copy.copy(model)
    changed._modules = model._modules | {"blocks": nn.Sequential(blocks)}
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
