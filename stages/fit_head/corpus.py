"""A cache seen as labelled images: its classes, its splits and their tokens."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from jaxtyping import Float
from torch import Tensor

from cache.quantisers import Arrays, Quantiser
from cache.reader import Cache
from stages.embed.views import EVAL
from stages.embed.weights import Encoding

TOKENS_PER_PIECE = {"cpu": 2**14, "mps": 2**16, "cuda": 2**18}


@dataclass(frozen=True)
class Views:
    """A batch of views, dequantised."""

    tokens: Float[Tensor, "batch patch width"]
    cls: Float[Tensor, "batch width"]
    affine: Float[Tensor, "batch 2 3"]

    @classmethod
    def decode(cls, arrays: Arrays, quantiser: Quantiser, dtype: torch.dtype) -> Self:
        return cls(quantiser.decode(arrays, dtype), arrays["cls"].float(), arrays["affine"])


class Corpus(Cache):
    def __init__(self, location: str | Path) -> None:
        super().__init__(location)
        self.encoding = Encoding(**self.header.identity)

    @cached_property
    def classes(self) -> list[str]:
        """The labels that have training images."""
        labels = self.images.filter(pc.field("split") == "train")["label"]
        return sorted(pc.unique(labels).to_pylist())

    @cached_property
    def token_shape(self) -> tuple[int, int]:
        """Patches and width, read from a training image."""
        _, views = next(self.views(self.ids("train")[:1], torch.device("cpu")))
        return views.tokens.shape[1], views.tokens.shape[2]

    def labels(self, classes: list[str]) -> np.ndarray:
        """Each image's place in `classes`, matched by name, or -1."""
        places = pc.index_in(self.images["label"], pa.array(classes, pa.string()))
        return places.fill_null(-1).to_numpy().astype(np.int64)

    def marks(self, ids: np.ndarray) -> np.ndarray:
        """60 bits of each image's content hash."""
        return np.array([int(key[:15], 16) for key in self._keys[ids]], np.int64)

    def some_of_each_class(self, ids: np.ndarray, most: int) -> np.ndarray:
        """The first of `ids` in each class. Stored order is a random one."""
        return ids[places_in_class(self.labels(self.classes)[ids]) < most]

    def views(
        self, ids: np.ndarray, device: torch.device, view: str = EVAL
    ) -> Iterator[tuple[np.ndarray, Views]]:
        """Stream a view of some images to the device, in float32."""
        n_patches = self.shards(view, ids[0])["tokens"].shape[0] if len(ids) else 1
        for piece, arrays in self.scan(
            view, ids, max(1, TOKENS_PER_PIECE[device.type] // n_patches)
        ):
            on_device = {name: array.to(device) for name, array in arrays.items()}
            yield piece, Views.decode(on_device, self.quantiser, torch.float32)


def places_in_class(labels: np.ndarray) -> np.ndarray:
    """How many earlier images have the same label."""
    by_class = np.argsort(labels, kind="stable")
    places = np.empty(len(labels), int)
    places[by_class] = np.arange(len(labels)) - labels[by_class].searchsorted(labels[by_class])
    return places
