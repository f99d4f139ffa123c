"""OpenVINO, with its telemetry off, and a way to run one of its graphs on the CPU."""

import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

# Importing OpenVINO reports to its makers, unless it finds no telemetry package.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402
from openvino import opset13 as op  # noqa: E402

__all__ = ["Node", "Runner", "constant", "op", "openvino"]

Node = Any
Tokens = Float[Tensor, "batch token width"]


def constant(values: Tensor | Sequence[int] | float, dtype: type = np.float32) -> Node:
    return op.constant(np.asarray(values, dtype, order="C"))


class Runner:
    """The graph takes one view's tokens, and a mask that is added to attention's logits."""

    def __init__(self, graph: Any, bf16: bool, n_cores: int) -> None:
        self._graph, self._precision, self._n_cores = graph, "bf16" if bf16 else "f32", n_cores
        self._lock, self._compiled = threading.Lock(), dict[object, Any]()

    def __call__(self, tokens: Tokens, mask: Float[Tensor, "batch 1 token token"] | None) -> Tokens:
        n_views, n_tokens, _ = tokens.shape
        if mask is None:  # In full, since OpenVINO misreads a mask of one row in bfloat16.
            mask = torch.zeros(n_tokens, n_tokens).expand(n_views, 1, -1, -1)
        compiled = self._compile((1, *tokens.shape[1:]), (1, *mask.shape[1:]))
        requests = [compiled.create_infer_request() for _ in tokens]
        for request, view, own in zip(requests, tokens, mask, strict=True):
            request.start_async([view[None].numpy(), own[None].numpy()])
        for request in requests:
            request.wait()
        return torch.cat([torch.from_numpy(each.get_output_tensor().data) for each in requests])

    def _compile(self, *shapes: tuple[int, ...]) -> Any:
        """A view gets as many cores as PyTorch gives the thread that asks."""
        n_streams = max(1, self._n_cores // torch.get_num_threads())
        with self._lock:
            if (shapes, n_streams) not in self._compiled:
                self._graph.reshape(dict(enumerate(map(list, shapes))))
                options = {
                    "INFERENCE_PRECISION_HINT": self._precision,
                    "INFERENCE_NUM_THREADS": self._n_cores,
                    "NUM_STREAMS": n_streams,
                    "ENABLE_CPU_PINNING": False,  # Or every process would take the same cores.
                    "ENABLE_HYPER_THREADING": True,
                }
                compiled = openvino.compile_model(self._graph, "CPU", options)
                self._compiled[shapes, n_streams] = compiled
            return self._compiled[shapes, n_streams]
