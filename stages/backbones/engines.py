"""The fast ways to run a backbone: 8-bit or packed products on a CPU, and a graph on CUDA."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from stages.backbones import int8
from stages.console import note
from stages.devices import Graphed, has_bf16, or_eagerly

MIN_COSINE = 0.995
BATCHES_PER_CHECK = 64

Pixels = Float[Tensor, "batch 3 height width"]
Tokens = tuple[Float[Tensor, "batch width"], Float[Tensor, "batch patch width"]]


class Int8Engine:
    """It compares some of the user's own views with float32, and gives up if they drift."""

    def __init__(self, model: Any, embed_with: Callable[[Any, Pixels], Tokens]) -> None:
        self._plain, self._embed_with = model, embed_with
        self.model = int8.convert(
            model, torch.bfloat16 if has_bf16(torch.device("cpu")) else torch.float32
        )
        self._lock, self._n_batches, self._cosines = threading.Lock(), 0, list[float]()

    def __call__(self, tiles: Pixels) -> Tokens:
        with self._lock:
            model, is_due = self.model, self._n_batches % BATCHES_PER_CHECK == 0
            self._n_batches += 1
            if is_due and model is not self._plain:  # Other threads wait for the verdict.
                tokens = self._embed_with(model, tiles)
                if self._is_faithful(tiles, tokens):
                    return tokens
                pack_linear_layers(self._plain)
                model = self.model = self._plain
        return self._embed_with(model, tiles)

    def _is_faithful(self, tiles: Pixels, tokens: Tokens) -> bool:
        """One view will do, unless it is poor. Then the whole batch is asked."""
        for row, tile in enumerate(tiles.split(1)):
            patches = self._embed_with(self._plain, tile)[1]
            self._cosines.append(float(F.cosine_similarity(tokens[1][row], patches, -1).mean()))
            if (mean := sum(self._cosines) / len(self._cosines)) >= MIN_COSINE:
                return True
        note(f"8-bit products give these photos a cosine of only {mean:.3f}. Going on in float32.")
        return False


def pack_linear_layers(model: nn.Module) -> None:
    """Give float32 products to oneDNN. PyTorch's own library leaves AVX-512 idle on AMD's CPUs."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return
    for layer in model.modules():
        if type(layer) is nn.Linear:
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, int8.USUAL_ROWS)
            layer.forward = partial(_packed_linear, packed, layer.bias)  # type: ignore[method-assign]


def _packed_linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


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
