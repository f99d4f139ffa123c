"""A cache seen as labelled images: its classes, its splits and their tokens."""

import copy
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from jaxtyping import Float, Int
from torch import Tensor

from cache.format import EXTRAS, Damaged
from cache.quantisers import Arrays, Quantiser
from cache.reader import Cache
from cache.store import Store
from stages.data import NEAR_COPIES
from stages.images.encoding import Encoding
from stages.images.geometry import Grid
from stages.images.views import EVAL

SOURCE = f"{EXTRAS}/source.json"
TOKENS_PER_PIECE = {"cpu": 2**14, "mps": 2**16, "cuda": 2**18}

Tokens = Float[Tensor, "batch patch width"]


@dataclass(frozen=True)
class Views:
    """A batch of views, dequantised."""

    tokens: Tokens
    cls: Float[Tensor, "batch width"]
    affine: Float[Tensor, "batch 2 3"]
    constants: Tensor | None = None  # What a head asked to have computed only once.

    @classmethod
    def decode(cls, arrays: Arrays, quantiser: Quantiser, dtype: torch.dtype) -> Self:
        return cls(
            quantiser.decode(arrays, dtype),
            arrays["cls"].float(),
            arrays["affine"],
            arrays.get("constants"),
        )


class Features(Cache):
    def __init__(self, location: str | Path) -> None:
        super().__init__(location)
        self.encoding = Encoding.from_json(self.header.identity)
        self.has_several_labels = "labels" in self.images.column_names
        self._training: np.ndarray | None = None
        self.training_views = self.manifest.views.get("train", [])

    def ids(self, split: str) -> np.ndarray:
        return (
            self._training
            if split == "train" and self._training is not None
            else super().ids(split)
        )

    def training_on(self, ids: np.ndarray, views: list[str] | None = None) -> Self:
        """The same cache and classes, with these for its training images, in stored order."""
        other = copy.copy(self)
        other.classes, other._training = self.classes, ids
        other.training_views = views or self.training_views
        return other

    def ungrouped(self) -> Self:
        other = copy.copy(self)
        other.groups = np.arange(len(self.images))
        return other

    @cached_property
    def groups(self) -> Int[np.ndarray, " image"]:
        """A number for each image's group. An image that is in none has its own."""
        codes = (
            self.images["group"]
            .combine_chunks()
            .dictionary_encode()
            .indices.fill_null(-1)
            .to_numpy()
        )
        return np.where(codes >= 0, codes, codes.max() + np.cumsum(codes < 0))

    def named_groups(self, ids: np.ndarray) -> list[str | None]:
        """Each image's group, if the user named it. Sets of near copies do not count."""
        names = self.images["group"].take(ids).to_pylist()
        return [None if name is None or name.startswith(NEAR_COPIES) else name for name in names]

    @cached_property
    def grid(self) -> Grid:
        if recorded := self.manifest.about.get("grid"):
            return Grid(*recorded)
        return version_1_grid(self.shards(EVAL, 0)["tokens"].shape[0])

    @cached_property
    def width(self) -> int:
        return self.shards(EVAL, int(self.ids("train")[0]))["cls"].shape[0]

    @cached_property
    def label_lists(self) -> pa.ListArray:
        """Each image's labels, by name. Null for an image that has yet to be labelled."""
        if self.has_several_labels:
            return self.images["labels"].combine_chunks()
        names = self.images["label"].combine_chunks()
        offsets = pa.array(np.arange(len(names) + 1), pa.int32())
        return pa.ListArray.from_arrays(offsets, names, mask=names.is_null())

    @cached_property
    def classes(self) -> list[str]:
        """The labels that have training images."""
        return sorted(pc.unique(self.label_lists.take(self.ids("train")).flatten()).to_pylist())

    def label_sets(self, classes: list[str]) -> Int[np.ndarray, "image most"]:
        """Each image's places in `classes`, matched by name, and padded with -1."""
        lists = self.label_lists
        places = pc.index_in(lists.flatten(), pa.array(classes, pa.string())).fill_null(-1)
        lengths = lists.value_lengths().fill_null(0).to_numpy()
        sets = np.full((len(lists), max(1, lengths.max())), -1)
        sets[np.arange(sets.shape[1]) < lengths[:, None]] = places.to_numpy()
        return sets

    def labels(self, classes: list[str]) -> Int[np.ndarray, " image"]:
        """Each image's place in `classes`, or -1: what sampling keeps in balance.

        Of several labels, it is the rarest. Images that are known to have none come after the last.
        """
        sets = self.label_sets(classes)
        counts = np.append(np.bincount(sets[sets >= 0], minlength=len(classes)), sets.size + 1)
        rarest = np.take_along_axis(sets, counts[sets].argmin(1, keepdims=True), 1)[:, 0]
        is_empty = self.label_lists.value_lengths().fill_null(-1).to_numpy() == 0
        return np.where(is_empty, len(classes), rarest)

    def short_hashes(self, ids: np.ndarray) -> np.ndarray:
        """60 bits of each image's content hash."""
        return np.array([int(key[:15], 16) for key in self._keys[ids]], np.int64)

    def some_of_each_class(self, ids: np.ndarray, limit: int) -> np.ndarray:
        """The first of `ids` in each class. Stored order is a random one."""
        return ids[places_in_class(self.labels(self.classes)[ids]) < limit]

    def class_tokens(self, ids: np.ndarray) -> Float[Tensor, "image width"]:
        """Of the evaluation view. The patch tokens are not read."""
        wanted = {"cls": torch.empty(len(ids), self.width, dtype=torch.float16)}
        return self.read(EVAL, ids, wanted)["cls"].float()

    def tokens(
        self, ids: np.ndarray, device: torch.device, view: str = EVAL
    ) -> Float[Tensor, "image patch width"]:
        return torch.cat([views.tokens for _, views in self.views(ids, device, view)])

    def views(
        self, ids: np.ndarray, device: torch.device, view: str = EVAL
    ) -> Iterator[tuple[np.ndarray, Views]]:
        """Stream a view of some images to the device, in float32."""
        n_at_once = max(1, TOKENS_PER_PIECE[device.type] // self.grid.n_patches)
        for piece, arrays in self.scan(view, ids, n_at_once):
            on_device = {name: array.to(device) for name, array in arrays.items()}
            yield piece, Views.decode(on_device, self.quantiser, torch.float32)


def version_1_grid(n_patches: int) -> Grid:
    """Caches and models of format version 1 do not record their grids, which were all square."""
    return Grid(math.isqrt(n_patches), math.isqrt(n_patches))


def places_in_class(labels: np.ndarray) -> np.ndarray:
    """How many earlier images have the same label."""
    by_class = np.argsort(labels, kind="stable")
    places = np.empty(len(labels), int)
    places[by_class] = np.arange(len(labels)) - labels[by_class].searchsorted(labels[by_class])
    return places


def photos_folder(store: Store) -> Path:
    """Where the cache's photos were when it was last brought up to date."""
    try:
        return Path(json.loads(store.read(SOURCE))["photos"])
    except (FileNotFoundError, KeyError, ValueError):
        raise Damaged(store, SOURCE, "cannot be read") from None
