"""How any head is optimised. Each head's file adds its own settings, and names its recipes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from stages.settings import setting


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Users can change the fields that `setting` makes."""

    LARGE_BATCHES: ClassVar[Mapping[int, int]] = {500_000: 1024}  # From so many images on.

    head: str
    name: str
    loss_weights: dict[str, float]
    epochs: int = setting(10, "By default, set by the size of the data set.", min=1)
    batch_size: int = setting(64, "Images a step.", min=1)
    learning_rate: float = setting(5e-4, "The peak rate.", min=0)
    holdout: float = setting(
        0.15, "The share of training images that calibrate, before they join in.", min=0, max=0.5
    )
    holdout_until: float = 0.5  # How far through the run they join.
    min_steps: int = 300  # Epochs are raised to reach this, unless the user sets them.
    schedule: str = "cosine"  # Or "comfe", or "halving".
    weight_decay: float = 0.05
    clip: float = 1.0

    def rate(self, progress: float) -> float:
        """The learning rate when this share of the steps is done."""
        if self.schedule == "halving":
            return self.learning_rate / 2 ** int(progress * 7)
        warm, settled = (0.2, 0.8) if self.schedule == "comfe" else (0.1, 1.0)
        if progress < warm:
            return self.learning_rate * (0.1 + 0.9 * progress / warm)
        fallen = min(1, (progress - warm) / (settled - warm))
        return self.learning_rate * (0.01 + 0.99 * (1 + math.cos(math.pi * fallen)) / 2)
