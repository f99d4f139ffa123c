"""Each training photo's logits from a head that never saw it, kept beside the run's model."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
import torch
from jaxtyping import Float, Int
from torch import Tensor

from cache.atomic import write_atomically
from stages.data.features import Features
from stages.models.folder import OUT_OF_FOLD
from stages.models.model import Model


@dataclass(frozen=True)
class OutOfFold:
    hashes: Int[np.ndarray, " image"]  # Unlike ids, these outlast a change to the cache.
    logits: Float[np.ndarray, "image class"]

    def save(self, run: Path, model: Model) -> None:
        write_atomically(
            run / OUT_OF_FOLD, safetensors.numpy.save(vars(self), {"model": model.checksum})
        )

    @classmethod
    def load(cls, run: Path, model: Model) -> Self | None:
        with (
            suppress(FileNotFoundError, safetensors.SafetensorError),
            safetensors.safe_open(run / OUT_OF_FOLD, "numpy") as file,
        ):
            if file.metadata() == {"model": model.checksum}:
                return cls(file.get_tensor("hashes"), file.get_tensor("logits"))
        return None

    def among(
        self, features: Features, ids: np.ndarray
    ) -> tuple[np.ndarray, Float[Tensor, "image class"]]:
        """The places in `ids` of the images that it has, and their logits."""
        _, here, there = np.intersect1d(
            features.short_hashes(ids), self.hashes, return_indices=True
        )
        return here, torch.from_numpy(self.logits[there])
