"""A vision transformer's blocks with 8-bit matrix products, for x86 CPUs.

Nothing is calibrated, so no kind of photo is favoured. A few channels of a token are huge, and
would take up all 8 bits. A rotation of the tokens, folded into the weights, spreads them over every
channel. After a layer norm, each channel is then nearly a standard Gaussian, for which one fixed
scale serves. The other products' inputs take a scale from each token.
"""

import copy
from typing import Any

import torch
from jaxtyping import Float, UInt8
from timm.layers import Attention, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

REACH = 4.5  # Of the fixed scale, in standard deviations.
LEAST_GELU = -0.17
MAX_PAIR = 127  # Without VNNI, two neighbouring products are summed in 16 bits, and must fit.
USUAL_ROWS = 1024  # The weights are laid out for about this many tokens at once.

Tokens = Float[Tensor, "batch token width"]
Mask = Float[Tensor, "batch 1 token token"] | None  # Added to attention's logits.


def suits(model: Any) -> bool:
    """Whether this model's blocks are of the plain kind, and this CPU has the kernels."""
    return (
        torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and torch.backends.mkldnn.is_available()
        and type(model) is VisionTransformer
        and all(map(_is_plain, model.blocks))
    )


def convert(model: Any, attention_dtype: torch.dtype) -> Any:
    """A model with 8-bit blocks, which shares its other layers with this float32 one."""
    rotation = _rotation(model.embed_dim)
    blocks = (_Block(block, rotation, attention_dtype) for block in model.blocks)
    converted = copy.copy(model)
    converted._modules = model._modules | {
        "blocks": nn.Sequential(_Rotate(rotation), *blocks, _Rotate(rotation.T))
    }
    return converted


class _Rotate(nn.Module):
    def __init__(self, rotation: Float[Tensor, "width width"]) -> None:
        super().__init__()
        self._rotation = rotation

    def forward(self, tokens: Tokens, attn_mask: Mask = None) -> Tokens:
        return tokens @ self._rotation


class _Block(nn.Module):
    """It adds to its tokens in place."""

    def __init__(self, block: Any, rotation: Tensor, attention_dtype: torch.dtype) -> None:
        super().__init__()
        self._n_heads, self._dtype = block.attn.num_heads, attention_dtype
        self._qkv = _Reader(block.norm1, block.attn.qkv, rotation, gelu=False)
        self._project = _Writer(block.attn.proj, block.ls1, rotation)
        self._expand = _Reader(block.norm2, block.mlp.fc1, rotation, gelu=True)
        self._contract = _Writer(block.mlp.fc2, block.ls2, rotation)

    def forward(self, tokens: Tokens, attn_mask: Mask = None) -> Tokens:
        q, k, v = self._qkv(tokens).unflatten(2, (3, self._n_heads, -1)).permute(2, 0, 3, 1, 4)
        if self._dtype == torch.float32 or attn_mask is not None:
            mixed = F.scaled_dot_product_attention(q, k, v, attn_mask)
        else:
            # In bfloat16, plain products are faster than the fused kernel. The softmax ignores the
            # keys' mean, and without it the logits are small enough for so few digits.
            k.sub_(k.mean(2, keepdim=True)).mul_(k.shape[-1] ** -0.5)
            q, k, v = (x.to(self._dtype, memory_format=torch.contiguous_format) for x in (q, k, v))
            mixed = (q @ k.mT).softmax(-1) @ v
        attended = mixed.transpose(1, 2).flatten(2).float()
        self._project.add_to(tokens, attended, attended.amin(-1, keepdim=True))
        self._contract.add_to(tokens, self._expand(tokens), torch.tensor(LEAST_GELU))
        return tokens


class _Product:
    """Unsigned bytes times weights in signed bytes, which have a scale for each output."""

    def __init__(self, weight: Float[Tensor, "output input"]) -> None:
        pairs = weight.unflatten(1, (-1, 2)).sum(2).abs().amax(1)
        self._scales = (weight.abs().amax(1) / 127).maximum(pairs / MAX_PAIR).clamp_min(1e-12)
        codes = (weight / self._scales[:, None]).round()
        self.row_sums = codes.sum(1) * self._scales
        shape = [USUAL_ROWS, weight.shape[1]]
        self._packed = torch.ops.onednn.qlinear_prepack(codes.to(torch.int8), shape)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def __call__(
        self, codes: UInt8[Tensor, "batch token input"], bias: Tensor | None, gelu: bool
    ) -> Float[Tensor, "batch token output"]:
        weights = self._packed, self._scales, self._zeros, bias
        activation = "gelu" if gelu else "none", list[float](), "none" if gelu else ""
        return torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, 0, *weights, 1.0, 0, torch.float32, *activation
        )


class _Reader:
    """A layer norm, and the linear layer after it."""

    def __init__(self, norm: nn.LayerNorm, linear: nn.Linear, rotation: Tensor, gelu: bool) -> None:
        weight, step = linear.weight, REACH / 128
        self._product = _Product(weight * norm.weight @ rotation * step)
        self._bias = _bias(linear) + weight @ _bias(norm) - 128 * self._product.row_sums
        # The extra half makes a cast, which truncates, round.
        self._gain, self._offset = (torch.full_like(rotation[0], v) for v in (1 / step, 128.5))
        self._eps, self._gelu = norm.eps, gelu

    def __call__(self, tokens: Tokens) -> Float[Tensor, "batch token output"]:
        codes = F.layer_norm(tokens, tokens.shape[2:], self._gain, self._offset, self._eps)
        return self._product(_bytes(codes.clamp_(0, 255)), self._bias, self._gelu)


class _Writer:
    """A linear layer and a layer scale, whose result is added to the tokens."""

    def __init__(self, linear: nn.Linear, layer_scale: nn.Module, rotation: Tensor) -> None:
        outwards = rotation.T * getattr(layer_scale, "gamma", 1)
        self._product = _Product(outwards @ linear.weight)
        self._bias = outwards @ _bias(linear)

    def add_to(
        self, tokens: Tokens, values: Float[Tensor, "batch token input"], low: Tensor
    ) -> None:
        """No value may be below `low`. They are overwritten."""
        step = (values.amax(-1, keepdim=True) - low).div_(255).clamp_min_(1e-12)
        codes = values.sub_(low - step / 2).mul_(1 / step)
        tokens.addcmul_(self._product(_bytes(codes), None, gelu=False), step)
        tokens.add_(self._bias.addcmul(low, self._product.row_sums))


def _bytes(codes: Tensor) -> Tensor:
    return codes.to(torch.int16).to(torch.uint8)  # The direct cast is not vectorised.


def _bias(layer: Any) -> Tensor:
    return torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias


def _rotation(width: int) -> Float[Tensor, "width width"]:
    """Random, but it keeps each token's mean, and so commutes with a plain layer norm."""
    columns = torch.randn(2, width, width, generator=torch.Generator().manual_seed(0))
    columns[:, :, 0] = 1
    first, second = torch.linalg.qr(columns)[0]
    return first @ second.T


def _is_plain(block: Any) -> bool:
    if (type(block), type(block.attn), type(block.mlp)) != (Block, Attention, Mlp):
        return False
    attention = block.attn
    extras = attention.q_norm, attention.norm, getattr(attention, "gate", None), block.mlp.norm
    return (
        isinstance(block.norm1, nn.LayerNorm)
        and repr(block.mlp.act) in ("GELU()", repr(nn.GELU()))  # timm's own, or PyTorch's.
        and all(isinstance(extra, nn.Identity | None) for extra in extras)
    )
