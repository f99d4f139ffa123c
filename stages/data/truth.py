"""A cache's boxes, keypoints and masks."""

import numpy as np
import pyarrow as pa
import torch
from jaxtyping import Float
from torch import Tensor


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

    def points(self, kind: str, ids: np.ndarray) -> tuple[list[int], Float[Tensor, "n point 2"]]:
        at, values = self.get(kind, ids)
        return at, torch.tensor(values).reshape(len(at), -1 if at else 0, 2) * 2 - 1
