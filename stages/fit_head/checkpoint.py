"""Training's state between epochs, in one file: a line of checksum, then safetensors."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from cache.atomic import write_atomically
from cache.format import checksum
from stages.console import note

VERSION = 2  # Of this file's layout. A checkpoint of another is not resumed.


@dataclass
class History:
    """What training has found so far."""

    curves: list[dict[str, float]] = field(default_factory=list)  # A row for each finished epoch.
    calibration: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    key: str  # Stands for the settings and the cache: no other run's state is resumed.
    seconds: float  # The least time between saves.

    def save(self, head: nn.Module, optimiser: torch.optim.Optimizer, history: History) -> None:
        tensors = {f"head/{name}": value for name, value in head.state_dict().items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        text = bytearray(json.dumps(asdict(history)).encode())
        tensors["history"] = torch.frombuffer(text, dtype=torch.uint8)
        tensors = {name: value.contiguous() for name, value in tensors.items()}
        body = safetensors.torch.save(tensors)
        write_atomically(self.path, self._seal(head, body), b"\n", body)

    def restore(self, head: nn.Module, optimiser: torch.optim.Optimizer) -> History:
        """Load this run's last state, if there is one and it is whole."""
        if not self.path.exists():
            return History()
        seal, _, body = self.path.read_bytes().partition(b"\n")
        if seal != self._seal(head, body):
            note(f"{self.path} is damaged or from other settings, so training starts afresh.")
            return History()
        tensors = safetensors.torch.load(body)
        history = History(**json.loads(tensors.pop("history").numpy().tobytes()))
        states: dict[str, dict[str, torch.Tensor]] = {}
        for key, value in tensors.items():
            owner, name = key.split("/")
            states.setdefault(owner, {})[name] = value.clone()
        head.load_state_dict(states.pop("head"))
        state = {int(index): values for index, values in states.items()}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        note(f"Resuming after epoch {len(history.curves)}.")
        return history

    def _seal(self, head: nn.Module, body: bytes) -> bytes:
        shapes = {name: value.shape for name, value in head.state_dict().items()}
        return checksum(repr((VERSION, self.key, shapes, checksum(body))).encode()).encode()
