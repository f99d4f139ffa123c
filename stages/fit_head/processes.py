"""This process's place in a torchrun job. Run alone, it is rank 0 of 1."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from stages.devices import choose_device


def rank() -> int:
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if dist.is_torchelastic_launched() else 1


@contextmanager
def joined(name: str | None) -> Iterator[torch.device]:
    """Join the job, if there is one, and yield this process's device: in a job, one GPU each."""
    if world_size() == 1:
        yield choose_device(name)
        return
    if on_cuda := choose_device(name).type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if on_cuda else "gloo")
    try:
        yield choose_device() if on_cuda else torch.device("cpu")
    finally:
        dist.destroy_process_group()


def average(tensors: list[torch.Tensor]) -> None:
    """Average tensors over the processes, in place and in one message."""
    if world_size() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / world_size()
        dist.all_reduce(flat)
        for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))
