"""Read masks that are stored as pictures."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from stages.data.datasets.model import BACKGROUND, IGNORE, OBJECT

NEARLY_BLACK = 32
MAX_FLAT_LEVELS = 16  # A mask with more has soft edges or compression noise.
VOC_VOID = [224, 224, 192]  # The colour of Pascal VOC's undecided pixels, number 255.


def read_values(file: Path) -> np.ndarray:
    """A picture's stored values, with no conversion of its palette or colours."""
    with Image.open(file) as image:
        return np.asarray(image)


def read_mask(file: Path) -> np.ndarray:
    """A user's mask, in which whatever is not black or nearly black is the object."""
    image = _upright(file)
    levels = _levels(image)
    values = np.where(levels > _threshold(levels), OBJECT, BACKGROUND).astype(np.uint8)
    if image.mode == "P" and (image.getpalette() or [])[3 * 255 :] == VOC_VOID:
        values[np.asarray(image) == 255] = IGNORE
    return values


def looks_like_mask(file: Path) -> bool:
    """Whether a picture is flat shapes on black, give or take their edges."""
    try:
        levels = _levels(_upright(file))
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    peak = float(levels.max())
    is_dark, is_bright = levels <= peak / 10, levels >= peak * 0.9
    if len(np.unique(levels)) <= MAX_FLAT_LEVELS:
        return bool(is_dark.any() or peak <= MAX_FLAT_LEVELS)
    return bool(is_dark.any() and (is_dark | is_bright).mean() > 0.9)


def _upright(file: Path) -> Image.Image:
    with Image.open(file) as image:
        return ImageOps.exif_transpose(image)


def _levels(image: Image.Image) -> np.ndarray:
    """One number for each pixel: its opacity if that varies, or else its brightest colour."""
    if image.mode != "P" and len(image.getbands()) == 1:
        return np.asarray(image.convert("L") if image.mode == "1" else image)
    red, green, blue, opacity = map(np.asarray, image.convert("RGBA").split())
    if opacity.min() < opacity.max():
        return opacity
    return np.maximum(np.maximum(red, green), blue)


def _threshold(levels: np.ndarray) -> float:
    """The highest level that is still background."""
    lowest, peak = float(levels.min()), float(levels.max())
    if levels.dtype.kind == "f":
        return peak / 2
    if peak <= NEARLY_BLACK:  # The levels number the objects or their classes.
        if 0 < lowest < peak:
            raise ValueError(f"its values run from {lowest:g} to {peak:g}; make the background 0")
        return 0
    is_flat = Image.fromarray(levels.clip(0, 255).astype(np.uint8)).getcolors(MAX_FLAT_LEVELS)
    return NEARLY_BLACK if is_flat else peak / 2
