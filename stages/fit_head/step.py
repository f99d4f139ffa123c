"""One optimiser step, from quantised arrays to updated weights. On CUDA, it is one graph."""

import torch
from torch import Tensor

from cache.quantisers import Arrays, Quantiser
from stages.data.features import Views
from stages.devices import can_compile, has_bf16
from stages.fit_head.processes import average
from stages.models.heads.base import Head

STEPS_TO_REPAY_COMPILING = 20_000  # Of 64 images: about 35 s, against 1.5 ms saved a step.
EAGER_STEPS = 3  # A graph can be captured once the optimiser's state and all kernels exist.


class Step:
    def __init__(
        self, head: Head, quantiser: Quantiser, device: torch.device, n_images: int
    ) -> None:
        """`n_images` is how many images the whole run will show to this process."""
        self._head, self._quantiser, self._device = head, quantiser, device
        self._dtype = torch.bfloat16 if has_bf16(device) else torch.float32
        self._on_cuda = device.type == "cuda"
        self._weights = head.recipe.loss_weights
        groups = [group for group in head.parameter_groups() if group["params"]]
        for group in groups:  # A graph reads its rate from the device.
            group["lr"] = torch.zeros((), device=device) if self._on_cuda else 0.0
        self.optimiser = torch.optim.AdamW(
            groups, weight_decay=head.recipe.weight_decay, fused=True, capturable=self._on_cuda
        )
        self._loss = self._compute_loss
        if can_compile(device) and n_images >= 64 * STEPS_TO_REPAY_COMPILING:
            self._loss = torch.compile(self._compute_loss, dynamic=False)
        self._n_calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Arrays, learning_rate: float) -> Tensor:
        """Return the total loss and then each term, in a tensor that the next call may reuse."""
        for group in self.optimiser.param_groups:
            if self._on_cuda:
                group["lr"].fill_(learning_rate * group["rate"])
            else:
                group["lr"] = learning_rate * group["rate"]
        return self._run_on_cuda(batch) if self._on_cuda else self._run(batch)

    def _compute_loss(self, batch: Arrays) -> Tensor:
        views = Views.decode(batch, self._quantiser, self._dtype)
        targets = self._head.task.targets(batch["labels"], self._head.shape.n_classes)
        reduced = self._dtype != torch.float32
        with torch.autocast(self._device.type, torch.bfloat16, reduced, cache_enabled=False):
            terms = self._head.losses(views, targets)
        total = torch.stack([weight * terms[name] for name, weight in self._weights.items()]).sum()
        return torch.stack([total, *(terms[name].detach() for name in self._weights)])

    def _run(self, batch: Arrays) -> Tensor:
        self.optimiser.zero_grad()
        losses = self._loss(batch)
        losses[0].backward()
        average([p.grad for p in self._head.parameters() if p.grad is not None])
        torch.nn.utils.clip_grad_norm_(self._head.parameters(), self._head.recipe.clip)
        self.optimiser.step()
        return losses.detach()

    def _run_on_cuda(self, batch: Arrays) -> Tensor:
        self._n_calls += 1
        if self._n_calls <= EAGER_STEPS:
            main, side = torch.cuda.current_stream(), torch.cuda.Stream()
            side.wait_stream(main)
            with torch.cuda.stream(side):
                losses = self._run(batch)
            torch.cuda.synchronize()
            return losses
        if self._graph is None:
            self._inputs = {name: array.clone() for name, array in batch.items()}
            self._graph = torch.cuda.CUDAGraph()
            self.optimiser.zero_grad()
            # The feed's thread goes on pinning memory during the capture.
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._losses = self._run(self._inputs)
        for name, array in batch.items():
            self._inputs[name].copy_(array)
        self._graph.replay()
        return self._losses
