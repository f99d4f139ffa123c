"""Choose the device and the arithmetic that it is fastest in."""

import functools
import importlib.util
import os
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from cache.errors import PipelineError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The device that the user named, or else the best there is."""
    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cuda"] * bool(n_gpus) + [f"cuda:{number}" for number in range(n_gpus)]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    name = str(name or present[0]).strip().lower()
    if name not in present:
        raise PipelineError(f"--device {name} is not here. Choose from {', '.join(present)}.")
    return torch.device(f"cuda:{torch.cuda.current_device()}" if name == "cuda" else name)


@functools.cache
def has_bf16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capped = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in ("AVX2", "AVX512_CORE")
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and not capped


def can_compile(device: torch.device) -> bool:
    """Whether torch.compile has what it needs: Triton, which builds its launchers in C."""
    return (
        device.type == "cuda"
        and torch.cuda.get_device_capability(device) >= (7, 0)
        and importlib.util.find_spec("triton") is not None
        and any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    )


def device_threads(device: torch.device) -> ThreadPoolExecutor:
    """Threads that take whole batches: one for a GPU, or one for each of a CPU's cores.

    A core to each batch is a quarter faster than all cores on each operation in turn.
    """
    if device.type != "cpu":
        return ThreadPoolExecutor(1)
    n_cores = torch.get_num_threads()
    pool, started = ThreadPoolExecutor(n_cores), threading.Barrier(n_cores)

    def use_one_core(_: int) -> None:
        torch.get_num_threads()  # A thread's first call would undo the next line.
        torch.set_num_threads(1)
        started.wait()

    list(pool.map(use_one_core, range(n_cores)))
    torch.set_num_threads(n_cores)  # Those calls also changed what new threads start with.
    return pool


@contextmanager
def tensor_cores() -> Iterator[None]:
    """Let CUDA's float32 products use TF32, and restore the caller's choice afterwards."""
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before
