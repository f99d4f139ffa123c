"""This process's place in a torchrun job. Run alone, it is rank 0 of 1."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from cache.errors import PipelineError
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
    device = torch.device("cpu")
    if choose_device(name).type == "cuda":
        device = _own_gpu(name)
        torch.cuda.set_device(device)
    # Windows has no NCCL. Gloo can average a GPU's tensors too, by way of the host.
    dist.init_process_group(
        "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    )
    try:
        yield device
    finally:
        dist.destroy_process_group()


def _own_gpu(name: str | None) -> torch.device:
    n_processes, n_gpus = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
    if n_processes > n_gpus:
        raise PipelineError(
            f"torchrun started {n_processes} processes for {n_gpus} GPU(s). Lower "
            "--nproc-per-node, or pass --device cpu."
        )
    if not name or ":" not in name:
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    if n_processes > 1:
        raise PipelineError(
            f"Each of torchrun's processes needs its own GPU, so --device {name} cannot serve. "
            "Choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    return choose_device(name)


def can_capture() -> bool:
    """Whether `average` can be part of a CUDA graph."""
    return world_size() == 1 or dist.get_backend() == "nccl"


def average(tensors: list[torch.Tensor]) -> None:
    """Average tensors over the processes, in place and in one message."""
    if world_size() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / world_size()
        dist.all_reduce(flat)
        for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))
