"""One byte a value, with one scale a patch."""

import torch
from jaxtyping import Float
from torch import Tensor

SMALLEST_SCALE = torch.finfo(torch.float16).tiny


def encode(tokens: Float[Tensor, "*batch patch width"]) -> dict[str, Tensor]:
    scales = (tokens.abs().amax(-1) / 127).clamp_min(SMALLEST_SCALE).half()
    codes = (tokens / scales[..., None]).round().clamp(-127, 127)
    return {"tokens": codes.to(torch.int8), "scales": scales}


def decode(arrays: dict[str, Tensor], dtype: torch.dtype) -> Float[Tensor, "*batch patch width"]:
    return arrays["tokens"].to(dtype).mul_(arrays["scales"].to(dtype)[..., None])
