"""Half a byte a value.

Each channel is standardised over the view's own patches, which leaves values that are nearly
Gaussian. That loses less than a random rotation does, and undoing it needs no matrix product.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from cache.quantisers.int8 import SMALLEST_SCALE

STEP = 0.335  # In standard deviations: the 16-level uniform grid of least error for a Gaussian.


def encode(tokens: Float[Tensor, "*batch patch width"]) -> dict[str, Tensor]:
    mean = tokens.mean(-2).half()
    centred = tokens - mean[..., None, :]
    spread = _root_mean_square(centred, -2).clamp_min(SMALLEST_SCALE).half()
    standard = centred / spread[..., None, :]
    scales = (STEP * _root_mean_square(standard, -1)).clamp_min(SMALLEST_SCALE).half()
    codes = (standard / scales[..., None] + 8).clamp(0, 15).to(torch.uint8)
    low, high = codes.chunk(2, -1)
    return {"tokens": low | (high << 4), "scales": scales, "mean": mean, "spread": spread}


def decode(arrays: dict[str, Tensor], dtype: torch.dtype) -> Float[Tensor, "*batch patch width"]:
    packed = arrays["tokens"]
    levels = torch.cat([packed & 15, packed >> 4], -1).to(dtype).sub_(7.5)
    scales, spread, mean = (arrays[name].to(dtype) for name in ("scales", "spread", "mean"))
    return levels.mul_(scales[..., None]).mul_(spread[..., None, :]).add_(mean[..., None, :])


def _root_mean_square(values: Tensor, dim: int) -> Tensor:
    return values.square().mean(dim).sqrt()
