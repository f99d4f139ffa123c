"""One optimiser step, from quantised arrays to updated weights. On CUDA, it is one graph."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from cache.quantisers import Quantiser
from stages.data.features import Views
from stages.devices import Graphed, can_compile, or_eagerly, training_dtype
from stages.fit_head.processes import average, can_capture
from stages.models.heads.base import Head

IMAGES_TO_REPAY_COMPILING = 4_000_000  # On an H200, 100 s of steps; compiling took over 40 s.
EAGER_STEPS = 3  # A graph can be captured once the optimiser's state and all kernels exist.

Batch = Mapping[str, Tensor]
Losses = Float[Tensor, " 1+term"]  # The weighted total, and then each term.


class Step:
    """It is built from plain functions, so nothing in it refers back to it and keeps it alive."""

    def __init__(
        self, head: Head, quantiser: Quantiser, device: torch.device, n_images: int
    ) -> None:
        """`n_images` is how many images the whole run will show to this process."""
        self._on_cuda = device.type == "cuda"
        groups = [group for group in head.parameter_groups() if group["params"]]
        for group in groups:  # A graph reads its rate from the device.
            group["lr"] = torch.zeros((), device=device) if self._on_cuda else 0.0
        self.optimiser = torch.optim.AdamW(
            groups, weight_decay=head.recipe.weight_decay, fused=True, capturable=self._on_cuda
        )
        dtype = training_dtype(device) if head.repays_bf16 or self._on_cuda else torch.float32
        backward: Callable[[Batch], Losses] = partial(_backward, losses, head, quantiser, dtype)
        if can_compile(device) and n_images >= IMAGES_TO_REPAY_COMPILING:
            compiled = torch.compile(losses, dynamic=False)
            backward = or_eagerly(partial(_backward, compiled, head, quantiser, dtype), backward)
        self._update: Callable[[Batch], Losses] = partial(_update, backward, head, self.optimiser)
        if self._on_cuda and can_capture():
            self._update = Graphed(self._update, device, EAGER_STEPS)

    def __call__(self, batch: Batch, learning_rate: float) -> Losses:
        """The next call may reuse the tensor that this one returns."""
        for group in self.optimiser.param_groups:
            if self._on_cuda:
                group["lr"].fill_(learning_rate * group["rate"])
            else:
                group["lr"] = learning_rate * group["rate"]
        return self._update(batch)

    def close(self) -> None:
        self.optimiser.zero_grad()  # The gradients lie in the graph's memory.
        if isinstance(self._update, Graphed):
            self._update.close()


def losses(head: Head, quantiser: Quantiser, dtype: torch.dtype, batch: Batch) -> Losses:
    views, weights = Views.decode(dict(batch), quantiser, dtype), head.recipe.loss_weights
    targets = head.task.targets(batch["labels"], head.shape.n_classes)
    reduced = dtype != torch.float32
    with torch.autocast(targets.device.type, torch.bfloat16, reduced, cache_enabled=False):
        terms = head.losses(views, targets)
    total = torch.stack([weight * terms[name] for name, weight in weights.items()]).sum()
    return torch.stack([total, *(terms[name].detach() for name in weights)])


def _backward(
    forward: Callable[..., Losses],
    head: Head,
    quantiser: Quantiser,
    dtype: torch.dtype,
    batch: Batch,
) -> Losses:
    head.zero_grad()
    values = forward(head, quantiser, dtype, batch)
    values[0].backward()
    return values.detach()


def _update(
    backward: Callable[[Batch], Losses], head: Head, optimiser: torch.optim.Optimizer, batch: Batch
) -> Losses:
    values = backward(batch)
    average([p.grad for p in head.parameters() if p.grad is not None])
    torch.nn.utils.clip_grad_norm_(head.parameters(), head.recipe.clip)
    optimiser.step()
    return values
