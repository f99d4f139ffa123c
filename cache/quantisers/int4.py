"""Half a byte a value.

Each channel is standardised over the view's own patches, which leaves values that are nearly
Gaussian. That loses less than a random rotation does, and undoing it needs no matrix product.

A convolutional network's channels are instead mostly low, with a few high peaks that a grid made
for a Gaussian would clip. In a view as skewed as that, the 16 levels span each channel's range.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from cache.quantisers.int8 import SMALLEST_SCALE

STEP = 0.335  # In standard deviations: the 16-level uniform grid of least error for a Gaussian.
MAX_SKEW = 0.15  # How far the middle of a range may lie above the mean, in half ranges.


def encode(tokens: Float[Tensor, "*batch patch width"]) -> dict[str, Tensor]:
    least, most, mean = tokens.amin(-2), tokens.amax(-2), tokens.mean(-2)
    middle, reach = (most + least) / 2, (most - least) / 2
    is_skewed = (middle - mean).sum(-1, keepdim=True) > MAX_SKEW * reach.sum(-1, keepdim=True)
    mean = torch.where(is_skewed, middle, mean).half()
    centred = tokens - mean[..., None, :]
    spread = torch.where(is_skewed, reach, _root_mean_square(centred, -2))
    spread = spread.clamp_min(SMALLEST_SCALE).half()
    standard = centred.div_(spread[..., None, :])
    scales = torch.where(is_skewed, 1 / 7.5, STEP * _root_mean_square(standard, -1))
    scales = scales.clamp_min(SMALLEST_SCALE).half()
    codes = standard.div_(scales[..., None]).add_(8).clamp_(0, 15).to(torch.uint8)
    low, high = codes.chunk(2, -1)
    return {"tokens": low | (high << 4), "scales": scales, "mean": mean, "spread": spread}


def decode(arrays: dict[str, Tensor], dtype: torch.dtype) -> Float[Tensor, "*batch patch width"]:
    packed = arrays["tokens"]
    # Twice a level is a whole number, and a pass over bytes is cheaper than one over floats.
    doubled = torch.cat([packed & 15, packed >> 4], -1).view(torch.int8).mul_(2).sub_(15)
    scales, spread, mean = (arrays[name].to(dtype) for name in ("scales", "spread", "mean"))
    standard = doubled.to(dtype).mul_(scales[..., None] / 2)
    return torch.addcmul(mean[..., None, :], standard, spread[..., None, :], out=standard)


def _root_mean_square(values: Tensor, dim: int) -> Tensor:
    return values.square().mean(dim).sqrt()
