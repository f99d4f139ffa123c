"""A run's exemplars: close-ups of training photos that stand for its prototypes and parts.

The folder has an index, and for each class a sheet: its exemplars' close-ups, side by side.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from jaxtyping import Bool, Float, Int
from PIL import Image

from cache.atomic import write_atomically
from stages.console import note
from stages.explanations.overlays import TILE
from stages.models.folder import EXEMPLARS

INDEX = "index.safetensors"
NONE = -1


@dataclass(frozen=True)
class Index:
    """A row for each exemplar: class by class, in the order of its sheet."""

    labels: Int[np.ndarray, " exemplar"]
    prototypes: Int[np.ndarray, " exemplar"]  # Which of its class's it stands for, or NONE.
    parts: Int[np.ndarray, " exemplar"]
    ids: Int[np.ndarray, " exemplar"]  # Of its photo, in the cache.
    vectors: Float[np.ndarray, "exemplar width"]  # Of unit length.
    kept: Bool[np.ndarray, " prototype"]  # The head's prototypes that are left after pruning.

    def rows(self, label: int) -> np.ndarray:
        return np.arange(*np.searchsorted(self.labels, [label, label + 1]))

    def save(self, folder: Path, checksum: str) -> None:
        write_atomically(folder / INDEX, safetensors.numpy.save(vars(self), {"model": checksum}))


@dataclass(frozen=True)
class Exemplars:
    folder: Path
    index: Index

    @classmethod
    def load(cls, run: Path, checksum: str) -> Self | None:
        """Return nothing unless the run has exemplars of the model with this checksum."""
        folder = run / EXEMPLARS
        try:
            with safetensors.safe_open(folder / INDEX, "numpy") as file:
                if (file.metadata() or {}).get("model") == checksum:
                    return cls(folder, Index(**{k: file.get_tensor(k) for k in file.offset_keys()}))
        except (FileNotFoundError, TypeError, safetensors.SafetensorError):
            pass
        note(f"{run} has no exemplars of this model to show. `pipeline explain` finds them.")
        return None

    def nearest(
        self, vector: Float[np.ndarray, " width"], label: int, part: int, most: int
    ) -> list[Image.Image]:
        """The class's close-ups most like `vector`, one a photo: of this part, if it has any."""
        index, in_class = self.index, self.index.rows(label)
        same_part = in_class[index.parts[in_class] == part]
        rows = same_part if len(same_part) else in_class
        rows = rows[np.argsort(-(index.vectors[rows] @ vector))]
        rows = rows[np.sort(np.unique(index.ids[rows], return_index=True)[1])][:most]
        return self.close_ups(label, rows) if len(rows) else []

    def close_ups(self, label: int, rows: Int[np.ndarray, " row"]) -> list[Image.Image]:
        """Those of some of a class's rows."""
        places = rows - self.index.rows(label)[0]
        with Image.open(self.folder / sheet_name(label)) as sheet:
            return [sheet.crop((x, 0, x + TILE, TILE)) for x in (places * TILE).tolist()]


def sheet_name(label: int) -> str:
    return f"class-{label}.jpg"
