"""The fast way to run a backbone on CUDA."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional as F

from stages.backbones.plain import has_plain_blocks, with_blocks
from stages.backbones.tiles import Pixels, Tokens
from stages.devices import Graphed, can_compile, or_eagerly

# Counted in views of ViT-S at 224 px.
VIEWS_TO_REPAY_FUSING, VIEWS_TO_REPAY_COMPILING = 20_000, 2_000_000

Embed = Callable[[Any, Pixels], Tokens]  # With a model.


class GraphEngine:
    """It replays a CUDA graph of one whole batch, to which it pads smaller ones."""

    def __init__(self, embed_with: Embed, model: Any, batch: Pixels, work: float) -> None:
        """`work` is how many views of ViT-S at 224 px would take as long as the whole run."""
        embed: Callable[[Pixels], Tokens] = partial(embed_with, model)
        if can_compile(batch.device) and has_plain_blocks(model) and work >= VIEWS_TO_REPAY_FUSING:
            from stages.backbones.fused import FusedBlocks

            fused = with_blocks(model, FusedBlocks(model.blocks))
            embed = or_eagerly(partial(embed_with, fused), embed)
        elif can_compile(batch.device) and work >= VIEWS_TO_REPAY_COMPILING:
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
