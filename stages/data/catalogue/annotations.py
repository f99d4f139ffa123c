"""Ground truth for explanations, in coordinates that do not depend on a photo's size."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from stages.data.catalogue.masks import MASK_KINDS
from stages.data.datasets.model import Photo

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "box": pa.list_(pa.float32()),  # Four numbers for each box.
        "keypoints": pa.list_(pa.list_(pa.float32())),
        **dict.fromkeys(MASK_KINDS, pa.binary()),
    }
)


def annotations_table(photos: Sequence[Photo], survey: pa.Table) -> pa.Table | None:
    """One row for each annotated photo. `survey` has a row for each photo, in the same order."""
    annotated = {id: photo.annotations for id, photo in enumerate(photos) if photo.annotations}
    if not annotated:
        return None
    found = survey.select(["width", "height", *MASK_KINDS]).take(list(annotated))
    sizes = np.column_stack([found["width"], found["height"]])
    boxes, keypoints = [], []
    for truth, size in zip(annotated.values(), sizes, strict=True):
        boxes.append(_shares(truth.boxes, size).ravel() if truth.boxes else None)
        keypoints.append(_shares(truth.keypoints, size).tolist() if truth.keypoints else None)
    masks = (found[kind] for kind in MASK_KINDS)
    table = pa.table([list(annotated), boxes, keypoints, *masks], schema=SCHEMA)
    return table.select([name for name in SCHEMA.names if table[name].null_count < len(table)])


def _shares(points: Sequence[Sequence[float]], size: np.ndarray) -> np.ndarray:
    return (np.reshape(points, (-1, 2)) / size).clip(0, 1).astype(np.float32)
