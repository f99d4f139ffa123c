"""Read masks that are stored as pictures."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from stages.data.datasets.model import BACKGROUND, IGNORE, OBJECT, Mask

NEARLY_BLACK = 32
MAX_FLAT_LEVELS = 16  # A mask with more has soft edges or compression noise.
MIN_SOLID = 0.9  # The share of an object's pixels that equal the next one. Noise has less.


def read_values(file: Path) -> np.ndarray:
    """A picture's stored values, with no conversion of its palette or colours."""
    with Image.open(file) as image:
        return np.asarray(image)


def read_mask(file: Path) -> np.ndarray:
    """A user's mask, in which whatever is not black or nearly black is the object."""
    image = _upright(file)
    if image.mode in ("L", "P") and _has_undecided(numbers := np.asarray(image)):
        return np.select([numbers == 255, numbers > 0], [IGNORE, OBJECT], BACKGROUND)
    levels = _levels(image)
    return np.where(levels > _threshold(levels), np.uint8(OBJECT), np.uint8(BACKGROUND))


def looks_like_mask(file: Path) -> bool:
    """Whether a picture is a few flat colours, or shapes on black give or take their edges."""
    try:
        levels = _levels(_upright(file))
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    if len(np.unique(levels)) <= MAX_FLAT_LEVELS:
        return True
    peak = float(levels.max())
    is_dark, is_bright = levels <= peak / 10, levels >= peak * 0.9
    return bool(is_dark.any() and (is_dark | is_bright).mean() > 0.9)


def could_be_inverted(mask: Mask) -> bool:
    """Whether only brightness says which part is the object, unlike outlines or numbers."""
    return mask.read is read_mask and bool(_levels(_upright(mask.file)).max() > NEARLY_BLACK)


def has_contrast(mask: Mask) -> bool:
    """Whether a user's mask is a picture of more than one colour, give or take noise."""
    return mask.read is read_mask and bool(
        np.ptp(np.asarray(_upright(mask.file).convert("RGB")), (0, 1)).max() > NEARLY_BLACK
    )


def _upright(file: Path) -> Image.Image:
    with Image.open(file) as image:
        return ImageOps.exif_transpose(image)


def _has_undecided(numbers: np.ndarray) -> bool:
    """Whether objects have small numbers and 255 means undecided, as in Pascal VOC."""
    if numbers.min() > 0 or numbers.max() < 255:
        return False
    is_object = (numbers > 0) & (numbers < 255)
    n_solid = (is_object[:, 1:] & (numbers[:, 1:] == numbers[:, :-1])).sum()
    return bool(n_solid > MIN_SOLID * is_object.sum() and numbers[is_object].max() <= NEARLY_BLACK)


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
