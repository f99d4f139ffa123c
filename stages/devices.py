"""Choose a device, and run code on it in the fastest way that works there."""

import functools
import gc
import importlib.util
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import torch
from torch import Tensor

from cache.errors import PipelineError
from stages.console import note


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


def training_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_bf16(device) else torch.float32


def can_compile(device: torch.device) -> bool:
    return (
        device.type == "cuda"
        and torch.cuda.get_device_capability(device) >= (7, 0)
        and importlib.util.find_spec("triton") is not None
    )


def current(device: torch.device) -> AbstractContextManager[object]:
    """Make a GPU this thread's current one, to which new streams, events and graphs belong."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def own_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Seeding within this block leaves the caller's random numbers as they were."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def seed_device(device: torch.device, seed: int) -> None:
    """And the CPU. `torch.manual_seed` would seed every other device too."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        with current(device):
            torch.get_device_module(device).manual_seed(seed)


def single_core_threads(n_threads: int) -> ThreadPoolExecutor:
    """Threads whose tensor operations each stay on one core, and leave the rest to the others."""
    n_cores = torch.get_num_threads()
    pool, started = ThreadPoolExecutor(n_threads), threading.Barrier(n_threads)

    def use_one_core(_: int) -> None:
        torch.get_num_threads()  # A thread's first call would undo the next line.
        torch.set_num_threads(1)
        started.wait()

    list(pool.map(use_one_core, range(n_threads)))
    torch.set_num_threads(n_cores)  # Those calls also changed what new threads start with.
    return pool


@contextmanager
def tensor_cores() -> Iterator[None]:
    """Let CUDA's float32 products use TF32, unless the caller has chosen their precision."""
    matmul = torch.backends.cuda.matmul
    if matmul.fp32_precision != "none":
        yield
        return
    matmul.allow_tf32 = True  # This sets both of PyTorch's flags. Its compiler needs them to agree.
    try:
        yield
    finally:
        matmul.allow_tf32 = False
        matmul.fp32_precision = "none"


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device. From pinned memory, the copy runs beside the GPU's queued work."""
    if device.type != "cuda" or tensor.device == device:
        return tensor.to(device)
    return beside(device, "copies", lambda: tensor.to(device, non_blocking=True))


def beside(
    device: torch.device, stream: str, make: Callable[[], Tensor], finish: bool = False
) -> Tensor:
    """Make a tensor in a named side stream, for the current one to use. `finish` waits for it."""
    if device.type != "cuda":
        return make()
    working, side = torch.cuda.current_stream(device), _side_stream(device, stream)
    with torch.cuda.stream(side):
        made = make()
    if finish:
        side.synchronize()
    else:
        working.wait_stream(side)
    made.record_stream(working)  # Or the next could be given its memory while it is read.
    return made


@functools.cache
def _side_stream(device: torch.device, name: str) -> torch.cuda.Stream:
    # Streams come from a small pool for each priority, so these are never a graph's.
    return torch.cuda.Stream(device, priority=-1)


def or_eagerly[**Arguments, Result](
    compiled: Callable[Arguments, Result], eager: Callable[Arguments, Result]
) -> Callable[Arguments, Result]:
    """Call `compiled` until it fails, as it does without a C compiler or Python's headers."""
    has_failed = False

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        nonlocal has_failed
        if not has_failed:
            try:
                return compiled(*args, **kwargs)
            except Exception as error:  # If compiling is not to blame, `eager` raises it again.
                has_failed = True
                note_failure("Compiling", error)
        return eager(*args, **kwargs)

    return call


class Graphed[Result]:
    """Replay a function's kernels as one CUDA graph, which costs one launch for them all.

    Its inputs must keep their shapes, and each call overwrites the result of the last. The first
    calls run eagerly, to create whatever is made on first use. So do all, if the capture fails.
    """

    def __init__(
        self, function: Callable[[Mapping[str, Tensor]], Result], device: torch.device, n_eager: int
    ) -> None:
        self._function, self._device, self._n_eager = function, device, n_eager
        self._stream = torch.cuda.Stream(device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._n_calls = 0

    def __call__(self, inputs: Mapping[str, Tensor]) -> Result:
        self._n_calls += 1
        with current(self._device):
            if self._n_calls <= self._n_eager:
                with self._on_own_stream():
                    return self._function(inputs)
            if self._n_calls == self._n_eager + 1:
                self._capture(inputs)
            if self._graph is None:
                return self._function(inputs)
            for name, tensor in inputs.items():
                self._inputs[name].copy_(tensor)
            self._graph.replay()
            return self._result

    def close(self) -> None:
        """Free the graph now. While one holds NCCL's kernels, its process group cannot end."""
        if self._graph is not None:
            torch.cuda.synchronize(self._device)
            self._graph.reset()
        self._graph = None

    def _capture(self, inputs: Mapping[str, Tensor]) -> None:
        self._inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        graph = torch.cuda.CUDAGraph()
        try:
            with self._on_own_stream(), _capturing(graph):
                self._result = self._function(self._inputs)
            self._graph = graph
        except RuntimeError as error:
            note_failure("Capturing a CUDA graph", error)
            # CUDA's random numbers stay in capture mode until some capture ends well.
            with self._on_own_stream(), _capturing(torch.cuda.CUDAGraph()):
                torch.zeros(1, device=self._device)

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.synchronize()


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph) -> Iterator[None]:
    """As `torch.cuda.graph`, which does not clean up after a capture that fails."""
    pool, was_collecting = torch.cuda.graph_pool_handle(), gc.isenabled()
    gc.disable()  # Collecting an old graph would break this capture.
    try:
        graph.capture_begin(pool, capture_error_mode="thread_local")  # Other threads work on.
        try:
            yield
        finally:
            graph.capture_end()
    except RuntimeError:
        with suppress(RuntimeError):  # The capture may have got as far as doing this itself.
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        raise
    finally:
        if was_collecting:
            gc.enable()


def note_failure(what: str, error: Exception) -> None:
    reason = f"{type(error).__name__}: {error}".strip().splitlines()[0][:200]
    note(f"{what} failed ({reason}). Going on without it, which is slower.")
