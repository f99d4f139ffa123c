"""Training's state between epochs, in one safetensors file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from cache.storage import write_atomically
from stages.console import note


@dataclass
class Record:
    """What training has found so far."""

    curves: list[dict[str, float]] = field(default_factory=list)  # A row for each finished epoch.
    calibration: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    key: str  # Stands for the settings and the cache: no other run's state is resumed.
    seconds: float  # The least time between saves.

    def save(self, head: nn.Module, optimiser: torch.optim.Optimizer, record: Record) -> None:
        tensors = {f"head/{name}": value for name, value in head.state_dict().items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        metadata = {"key": self.key, "record": json.dumps(asdict(record))}
        write_atomically(self.path, safetensors.torch.save(tensors, metadata))

    def restore(self, head: nn.Module, optimiser: torch.optim.Optimizer) -> Record:
        """Load this run's last state, if there is one."""
        states: dict[str, dict[str, torch.Tensor]] = {}
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                metadata = file.metadata()
                if metadata["key"] != self.key:
                    return Record()
                for key in file.keys():  # noqa: SIM118 (it is not a dict)
                    owner, name = key.split("/")
                    states.setdefault(owner, {})[name] = file.get_tensor(key).clone()
        except (FileNotFoundError, safetensors.SafetensorError):
            return Record()
        head.load_state_dict(states.pop("head"))
        state = {int(index): values for index, values in states.items()}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        record = Record(**json.loads(metadata["record"]))
        note(f"Resuming after epoch {len(record.curves)}.")
        return record
