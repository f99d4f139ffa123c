"""A cache's boxes, keypoints and masks."""

import io

import numpy as np
import pyarrow as pa
import torch
from jaxtyping import Bool, Float
from PIL import Image
from torch import Tensor

from stages.images.geometry import Affine, Grid, transform

IGNORE = 255


class Truth:
    """Annotations by image id, with boxes and keypoints from -1 to 1 in the photo."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self._rows = {id: row for row, id in enumerate(table["id"].to_pylist())}
        self.kinds = set(table.column_names) - {"id"}

    def get(self, kind: str, ids: np.ndarray) -> tuple[list[int], list]:
        """The positions in `ids` that have this kind of annotation, and their annotations."""
        if kind not in self.kinds:
            return [], []
        known = [(at, self._rows[id]) for at, id in enumerate(ids.tolist()) if id in self._rows]
        found = {at: self._table[kind][row].as_py() for at, row in known}
        found = {at: value for at, value in found.items() if value is not None}
        return list(found), list(found.values())

    def are_marked(self, ids: np.ndarray) -> Bool[np.ndarray, " image"]:
        """Whether each image has a mask or a box."""
        kinds = self.kinds & {"box", "mask", "part_mask"}
        present = [self._table[kind].is_valid().to_numpy() for kind in kinds]
        has_any = np.any([np.zeros(len(self._table)), *present], 0)
        return np.isin(ids, self._table["id"].to_numpy()[has_any])

    def points(self, kind: str, ids: np.ndarray) -> tuple[list[int], Float[Tensor, "n point 2"]]:
        at, values = self.get(kind, ids)
        return at, torch.tensor(values).reshape(len(at), -1 if at else 0, 2) * 2 - 1

    def boxes(self, ids: np.ndarray) -> dict[int, Float[Tensor, "box corner 2"]]:
        """Each image's boxes, keyed by its position in `ids`."""
        at, values = self.get("box", ids)
        return {
            n: torch.tensor(box).view(-1, 2, 2) * 2 - 1 for n, box in zip(at, values, strict=True)
        }

    def regions(
        self, ids: np.ndarray, affine: Affine, grid: Grid
    ) -> dict[int, Float[Tensor, " patch"]]:
        """The share of each cell of a view that the mask covers, or else the boxes.

        It is NaN where a mask says to ignore the cell. The view must not be rotated.
        """
        found = {}
        for at, boxes in self.boxes(ids).items():
            centres = transform(affine[at, None], grid.centres()[None])[0, :, None]
            half = affine[at].diagonal().abs() / torch.tensor(grid[::-1])
            overlap = boxes[:, 1].minimum(centres + half) - boxes[:, 0].maximum(centres - half)
            found[at] = (overlap.clamp_min(0) / (2 * half)).prod(-1).sum(1).clamp_max(1)
        for kind in ("part_mask", "mask"):
            for at, png in zip(*self.get(kind, ids), strict=True):
                found[at] = _shares(read_mask(png), affine[at], grid)
        return found


def read_mask(png: bytes) -> np.ndarray:
    return np.array(Image.open(io.BytesIO(png)), np.uint8)


def _shares(mask: np.ndarray, affine: Float[Tensor, "2 3"], grid: Grid) -> Float[Tensor, " patch"]:
    """Average over each cell's area, so that no small finding falls between samples."""
    corners = transform(affine[None], torch.tensor([[[-1.0, -1], [1, 1]]]))[0].clamp(-1, 1)
    mirrored = [axis for axis in (0, 1) if affine[1 - axis, 1 - axis] < 0]
    box = tuple(
        ((corners.sort(0).values + 1) / 2 * torch.tensor(mask.shape[::-1])).flatten().tolist()
    )
    inside, known = (
        np.array(
            Image.fromarray(a.astype(np.float32)).resize(grid[::-1], Image.Resampling.BOX, box)
        )
        for a in ((mask > 0) & (mask != IGNORE), mask != IGNORE)
    )
    return (torch.from_numpy(inside) / torch.from_numpy(known)).flip(mirrored).flatten()
