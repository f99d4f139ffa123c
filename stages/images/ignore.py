"""A fixed region, such as an information bar, that is painted over in every photo."""

import base64
import functools
import io
import math

import numpy as np
from jaxtyping import Bool
from PIL import Image

from stages.images.encoding import Size

GREY = (118, 118, 118)
MARGIN = 4  # In a view's pixels. Resampling reads this far, in our views and in an exported model.


def pack(hidden: Bool[np.ndarray, "height width"], view: Size) -> str:
    """The region with its margin, as text for an encoding. It keeps the mask's shape."""
    from scipy.ndimage import maximum_filter

    mask = Image.fromarray(hidden.astype(np.float32))
    mask = mask.reduce(max(1, min(mask.width // view.width, mask.height // view.height)))
    margins = mask.height / view.height, mask.width / view.width
    window = [1 + 2 * math.ceil(MARGIN * margin) for margin in margins]
    png = io.BytesIO()
    Image.fromarray(maximum_filter(np.asarray(mask) > 0, window)).save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()


@functools.cache
def unpack(packed: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(packed))).convert("L")


def hide(photo: Image.Image, packed: str) -> Image.Image:
    """The mask is stretched to the photo."""
    covered = photo.copy()
    covered.paste(GREY, mask=unpack(packed).resize(photo.size, Image.Resampling.NEAREST))
    return covered
