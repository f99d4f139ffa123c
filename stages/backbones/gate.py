"""A linear rule for which patches are evidence. As a gate, it starts a second pass over those."""

import base64

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from stages.images.geometry import Grid

SURROUND = 5  # The side, in patches, of the neighbourhood that a rule may also see.
LET_THROUGH = 0.3  # Of the longest token. What the gate stops is stored as zero, give or take.

Tokens = Float[Tensor, "batch patch width"]


def evidence_logit(
    tokens: Tokens,
    grid: Grid,
    direction: Float[Tensor, " width"],
    surround: Float[Tensor, " width"] | None,
    bias: Float[Tensor, ""],
    peak_share: Float[Tensor, ""] | None = None,
) -> Float[Tensor, "batch patch"]:
    """With a `peak_share`, a patch is evidence only past that share of its photo's top logit."""
    logit = (direction[None].to(tokens.dtype) @ tokens.mT)[:, 0].float() + bias
    if surround is not None:
        logit = logit + grid.blur((tokens @ surround.to(tokens.dtype)).float(), SURROUND)
    return logit if peak_share is None else logit - peak_share * logit.amax(1, keepdim=True)


def pack(
    direction: Tensor, surround: Tensor | None, bias: Tensor, peak_share: Tensor | None
) -> str:
    """The rule as text, for an encoding. A peak share of zero is left out."""
    surround = torch.zeros_like(direction) if surround is None else surround
    numbers = torch.stack([bias, peak_share] if peak_share else [bias])
    values = torch.cat([direction, surround, numbers]).numpy().astype("<f4")
    return base64.b64encode(values.tobytes()).decode()


class Gate(nn.Module):
    rule: Float[Tensor, " value"]  # What `pack` packed.

    def __init__(self, packed: str, grid: Grid) -> None:
        super().__init__()
        self.grid = grid
        self.register_buffer("rule", torch.tensor(np.frombuffer(base64.b64decode(packed), "<f4")))

    def forward(self, tokens: Tokens) -> Bool[Tensor, "batch patch"]:
        """The best patch always passes."""
        direction, surround, numbers = self.rule.split(tokens.shape[2])
        logit = evidence_logit(tokens, self.grid, direction, surround, *numbers.unbind())
        return logit >= logit.amax(1, keepdim=True).clamp_max(0)


def passed(tokens: Tokens) -> Bool[Tensor, "batch patch"]:
    """Which patches a gate let through, read from the second pass's tokens."""
    lengths = tokens.float().norm(dim=-1)
    return lengths > LET_THROUGH * lengths.amax(1, keepdim=True)
