"""The fast ways to run a backbone on an x86 CPU."""

import importlib.util
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from statistics import fmean
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from stages.backbones.plain import has_plain_blocks, with_blocks
from stages.console import note
from stages.devices import has_bf16

MIN_COSINE = 0.995
DOUBT = 0.0025  # How far one view's cosine may lie above its data set's mean: two deviations.
VIEWS_PER_CHECK = 512
VIEWS_TO_REPAY_FLOAT32 = 32  # Building that graph takes a second.
MIN_WIDTH = 192  # That of ViT-Tiny. A narrower model is seldom worth the time to compile.
USUAL_ROWS = 1024  # Packed weights are laid out for about this many tokens at once.

Tokens = Float[Tensor, "batch token width"]
Mask = Float[Tensor, "batch 1 token token"] | None  # Added to attention's logits.
Blocks = Callable[[Tokens, Mask], Tokens]
Way = tuple[str, Callable[[], Blocks]]  # A name, and what builds it.


def suits(model: Any) -> bool:
    """Whether this model's blocks are of the plain kind, and this CPU has the kernels."""
    return (
        torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and importlib.util.find_spec("openvino") is not None
        and has_plain_blocks(model)
    )


def sped_up(model: Any, exactly: bool = False) -> Any:
    """A model whose blocks OpenVINO runs, and which shares its other layers with this one.

    `exactly` keeps to float32.
    """
    if model.embed_dim < MIN_WIDTH:
        return model
    fast = with_blocks(model, _FastBlocks(model, exactly))
    pack_linear_layers(fast.patch_embed)
    return fast


def pack_linear_layers(model: nn.Module) -> None:
    """Give float32 products to oneDNN. PyTorch's own library leaves AVX-512 idle on AMD's CPUs."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return
    for layer in model.modules():
        if type(layer) is nn.Linear:
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, USUAL_ROWS)
            layer.forward = partial(_packed_linear, packed, layer.bias)  # type: ignore[method-assign]


def _packed_linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _FastBlocks(nn.Module):
    """Views with a mask take other kernels and drift differently, so they are checked apart."""

    def __init__(self, model: Any, exactly: bool) -> None:
        super().__init__()
        bf16, n_cores = not exactly and has_bf16(torch.device("cpu")), torch.get_num_threads()
        build = partial(_compiled_blocks, model, bf16, n_cores)
        ways: list[Way] = [] if exactly else [("8-bit products", cache(partial(build, True)))]
        ways.append(("bfloat16" if bf16 else "float32", cache(partial(build, False))))
        self._whole, self._masked = (_Ladder(model, ways, what) for what in ("photos", "regions"))
        self._until_worth_it = VIEWS_TO_REPAY_FLOAT32 if exactly else 0

    def forward(self, tokens: Tokens, attn_mask: Mask = None) -> Tokens:
        ladder = self._whole if attn_mask is None else self._masked
        self._until_worth_it -= len(tokens)
        return (ladder if self._until_worth_it < 0 else ladder.plainly)(tokens, attn_mask)


class _Ladder:
    """It compares some of the user's own views with PyTorch's, and steps down if they drift."""

    def __init__(self, model: Any, ways: Sequence[Way], what: str) -> None:
        """`ways` are from the fastest on."""
        self._model, self._what = model, what
        self._ways = [*ways, ("plain PyTorch", lambda: self.plainly)]
        self._lock, self._until_check, self._cosines = threading.Lock(), 0, list[float]()

    def __call__(self, tokens: Tokens, mask: Mask) -> Tokens:
        with self._lock:  # Other threads wait for a verdict.
            while self._until_check <= 0 and len(self._ways) > 1:
                try:
                    found = self._ways[0][1]()(tokens, mask)
                except RuntimeError as error:  # If OpenVINO is not to blame, PyTorch raises it too.
                    trouble = f"made OpenVINO fail ({' '.join(str(error).split())[-120:]})"
                else:
                    if self._is_sure(tokens, mask, found):
                        self._until_check = VIEWS_PER_CHECK
                    if fmean(self._cosines) >= MIN_COSINE:
                        return found
                    trouble = f"keep a cosine of only {fmean(self._cosines):.4f}"
                failed, following = self._ways.pop(0)[0], self._ways[0][0]
                note(f"With {failed}, these {self._what} {trouble}. Going on with {following}.")
                self._cosines.clear()
            self._until_check -= len(tokens)
            blocks = self._ways[0][1]()
        return blocks(tokens, mask)

    def _is_sure(self, tokens: Tokens, mask: Mask, found: Tokens) -> bool:
        """Compare view after view, until the mean cosine is too high for luck to explain."""
        for row in range(len(tokens)):
            true = self.plainly(tokens[row, None], None if mask is None else mask[row, None])
            cosines = F.cosine_similarity(self._model.norm(found[row]), self._model.norm(true), -1)
            self._cosines.append(float(cosines.mean()))
            if fmean(self._cosines) - DOUBT / len(self._cosines) ** 0.5 >= MIN_COSINE:
                return True
        return False

    def plainly(self, tokens: Tokens, mask: Mask) -> Tokens:
        for block in self._model.blocks:
            tokens = block(tokens, attn_mask=mask)
        return tokens


def _compiled_blocks(model: Any, bf16: bool, n_cores: int, in_8_bits: bool) -> Blocks:
    from stages.backbones.blocks import compiled_blocks

    return compiled_blocks(model, in_8_bits, bf16, n_cores)
