"""Ways to store patch tokens. Each works on one view at a time, and keeps no state."""

from typing import Protocol

import torch
from jaxtyping import Float
from torch import Tensor

from cache.quantisers import fp16, int4, int8

Arrays = dict[str, Tensor]


class Quantiser(Protocol):
    def encode(self, tokens: Float[Tensor, "*batch patch width"]) -> Arrays: ...

    def decode(self, arrays: Arrays, dtype: torch.dtype) -> Float[Tensor, "*batch patch width"]: ...


QUANTISERS: dict[str, Quantiser] = {"int4": int4, "int8": int8, "fp16": fp16}
