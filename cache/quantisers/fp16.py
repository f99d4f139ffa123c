"""Two bytes a value."""

import torch
from jaxtyping import Float
from torch import Tensor


def encode(tokens: Float[Tensor, "*batch patch width"]) -> dict[str, Tensor]:
    return {"tokens": tokens.half()}


def decode(arrays: dict[str, Tensor], dtype: torch.dtype) -> Float[Tensor, "*batch patch width"]:
    return arrays["tokens"].to(dtype)
