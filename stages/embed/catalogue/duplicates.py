"""Find photos that are the same or nearly so."""

import numpy as np
import pyarrow as pa
from PIL import Image

DECODE_SIDE = 48
SIDE = 16
SIGNATURE_BYTES = SIDE * SIDE


def signature(image: Image.Image) -> bytes:
    return image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes()


def clusters(signatures: pa.ChunkedArray) -> np.ndarray:
    """For each signature, the index of the first one that it is nearly identical to."""
    first: dict[bytes, int] = {}
    return np.array([first.setdefault(s, i) for i, s in enumerate(signatures.to_pylist())], int)
