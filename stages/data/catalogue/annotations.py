"""Ground truth for explanations, in coordinates that do not depend on a photo's size."""

import io
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from PIL import Image

from stages.data.datasets.model import Mask, Photo

MASK_KINDS = ("mask", "part_mask")
MASK_SIDE = 256
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "box": pa.list_(pa.float32()),
        "keypoints": pa.list_(pa.list_(pa.float32())),
        **dict.fromkeys(MASK_KINDS, pa.binary()),
    }
)


def masks_of(photo: Photo) -> dict[str, Mask]:
    if photo.annotations is None:
        return {}
    return {kind: mask for kind in MASK_KINDS if (mask := getattr(photo.annotations, kind))}


def encode_mask(mask: Mask) -> bytes:
    image = Image.fromarray(mask.read(mask.file).astype(np.uint8))
    image.thumbnail((MASK_SIDE, MASK_SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    png = io.BytesIO()
    image.save(png, "PNG")
    return png.getvalue()


def annotations_table(photos: Sequence[Photo], survey: pa.Table) -> pa.Table | None:
    """One row for each annotated photo. `survey` has a row for each photo, in the same order."""
    annotated = {id: photo.annotations for id, photo in enumerate(photos) if photo.annotations}
    if not annotated:
        return None
    found = survey.select(["width", "height", *MASK_KINDS]).take(list(annotated)).to_pylist()
    rows = []
    for (id, truth), row in zip(annotated.items(), found, strict=True):
        size = np.array([row["width"], row["height"]])
        if truth.box is not None:
            row["box"] = (np.array(truth.box) / np.tile(size, 2)).clip(0, 1).tolist()
        if truth.keypoints is not None:
            row["keypoints"] = (np.array(truth.keypoints) / size).clip(0, 1).tolist()
        rows.append({"id": id, **row})
    table = pa.Table.from_pylist(rows, SCHEMA)
    return table.select([name for name in SCHEMA.names if table[name].null_count < len(table)])
