"""A vision transformer's blocks with fewer trips through a GPU's memory, which is what limits them.

Each residual sum, its layer scale and the next layer norm are one Triton kernel, and the GELU is
part of the matrix product before it.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor, nn

Tokens = Float[Tensor, "batch token width"]


class FusedBlocks(nn.Module):
    def __init__(self, blocks: Any) -> None:
        super().__init__()
        self.blocks = blocks

    def forward(self, tokens: Tokens) -> Tokens:
        tokens = tokens.clone(memory_format=torch.contiguous_format)
        normal = self.blocks[0].norm1(tokens)
        for block, following in zip(self.blocks, [*self.blocks[1:], self.blocks[0]], strict=True):
            normal = _add_and_norm(tokens, block.attn(normal), block.ls1, block.norm2).flatten(0, 1)
            first, second = block.mlp.fc1, block.mlp.fc2
            hidden = torch._addmm_activation(first.bias, normal, first.weight.T, use_gelu=True)
            normal = _add_and_norm(tokens, second(hidden), block.ls2, following.norm1)
        return tokens


def _add_and_norm(tokens: Tokens, change: Tensor, scale: nn.Module, norm: nn.LayerNorm) -> Tokens:
    """Add to the tokens in place, and return their norm."""
    normal, width = torch.empty_like(tokens), tokens.shape[-1]
    gain, padded = getattr(scale, "gamma", None), triton.next_power_of_2(width)
    _kernel[(tokens.numel() // width,)](
        *(tokens, change.contiguous(), gain, norm.weight, norm.bias, normal),
        *(norm.eps, width, padded),
        num_warps=max(1, padded // 512),
        enable_fp_fusion=True,
    )
    return normal


@triton.jit
def _kernel(
    tokens: tl.tensor,
    change: tl.tensor,
    gain: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    normal: tl.tensor,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    channel = tl.arange(0, PADDED)
    at, is_real = tl.program_id(0).to(tl.int64) * WIDTH + channel, channel < WIDTH
    added = tl.load(change + at, is_real, 0).to(tl.float32)
    if gain is not None:
        added *= tl.load(gain + channel, is_real, 0)
    token = tl.load(tokens + at, is_real, 0) + added
    tl.store(tokens + at, token, is_real)
    centred = tl.where(is_real, token - tl.sum(token) / WIDTH, 0.0)
    result = centred * tl.rsqrt(tl.sum(centred * centred) / WIDTH + EPS)
    result *= tl.load(weight + channel, is_real, 0)
    if bias is not None:
        result += tl.load(bias + channel, is_real, 0)
    tl.store(normal + at, result, is_real)
