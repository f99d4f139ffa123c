"""The fast way to run a backbone on CUDA."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from stages.devices import Graphed, or_eagerly

Pixels = Float[Tensor, "batch 3 height width"]
Tokens = tuple[Float[Tensor, "batch width"], Float[Tensor, "batch patch width"]]


class GraphEngine:
    """It replays a CUDA graph of one whole batch, to which it pads smaller ones."""

    def __init__(self, embed: Callable[[Pixels], Tokens], batch: Pixels, compile: bool) -> None:
        if compile:
            embed = or_eagerly(torch.compile(embed, dynamic=False), embed)
        self._graphed = Graphed(lambda inputs: embed(inputs["tiles"]), batch.device, n_eager=1)
        self._n_tiles = len(batch)
        for _ in range(2):  # Capture it now, before other threads use the device.
            self(batch)

    def __call__(self, tiles: Pixels) -> Tokens:
        padded = F.pad(tiles, (0, 0, 0, 0, 0, 0, 0, self._n_tiles - len(tiles)))
        cls, patches = self._graphed({"tiles": padded})
        return cls[: len(tiles)].clone(), patches[: len(tiles)].clone()

    def close(self) -> None:
        self._graphed.close()
