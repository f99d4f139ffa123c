"""Which part of a photo each view shows, and in what colours.

A view depends only on its name and the photo's content. `eval` is the evaluation view, `seedN` a
random crop with flip and colour jitter, and `turnedN` the whole frame rotated, shifted and scaled.
A suffix on the name turns off the flip or the jitter.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from stages.images.encoding import Encoding, Size

EVAL, SEED = "eval", "seed"
PROBES, REGIONS = "probes", "apart"  # The region probes' section of the cache, and its one view.
CENTRE_CROP = 224 / 256
MIN_AREA, WIDEST_ASPECT = 0.5, 4 / 3
JITTER_CHANCE, JITTER, HUE_JITTER, GREY_CHANCE = 0.8, 0.4, 0.1, 0.2
TURN_SHIFT, TURN_SCALES = 0.11, (0.8, 1.4)

_UNFLIPPED, _OWN_COLOUR = "_unflipped", "_own_colour"
_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


@dataclass(frozen=True)
class ViewPlan:
    """How to make one view of each photo in a batch.

    A crop's corner is a whole number of the view's pixels from the photo's.
    """

    crop: Float[np.ndarray, "batch 2 3"]  # Along the axes; a negative scale flips.
    turn: Float[np.ndarray, "batch 2 3"] | None = None  # From the view to the crop.
    colour: Float[np.ndarray, "batch 3 4"] | None = None  # Of R, G, B and the view's mean grey.

    @property
    def affine(self) -> Float[np.ndarray, "batch 2 3"]:
        if self.turn is None:
            return self.crop
        affine = self.crop[..., :2] @ self.turn
        affine[..., 2] += self.crop[..., 2]
        return affine


def view_names(n_views: int, n_turned: int, flip: bool = True, recolour: bool = True) -> list[str]:
    colour, mirror = ("" if recolour else _OWN_COLOUR), ("" if flip else _UNFLIPPED)
    crops = (f"{SEED}{n}{mirror}{colour}" for n in range(n_views))
    return [EVAL, *crops, *(f"turned{n}{colour}" for n in range(n_turned))]


def plan_view(
    view: str, keys: Sequence[str], sizes: Float[np.ndarray, "batch 2"], encoding: Encoding
) -> ViewPlan:
    """Plan a view of photos with these content hashes and upright (width, height)."""
    frames = np.maximum(sizes - [0, encoding.banner], 1)
    turn = colour = None
    extent, centre = np.ones(frames.shape), np.zeros(frames.shape)
    if view == EVAL:
        if encoding.framing == "centre":
            extent, centre = _centre_crop(frames, encoding.size)
    else:
        draws = np.stack([_draws(view, key) for key in keys])
        colour = None if _OWN_COLOUR in view else _colour(draws[:, 5:])
        shape = encoding.size.width / encoding.size.height
        if view.startswith("turned"):
            turn = _turn(draws, shape)
        else:
            # Whole frames are squashed for evaluation, so their crops are cut from that shape.
            aspects = frames[:, 0] / frames[:, 1] / shape if encoding.framing == "centre" else 1
            extent, centre = _random_crop(draws, aspects, encoding.size)
            extent = np.abs(extent) if _UNFLIPPED in view else extent
    share = frames / sizes
    crop = np.zeros((len(sizes), 2, 3))
    crop[:, [0, 1], [0, 1]] = extent * share
    crop[..., 2] = (centre + 1) * share - 1
    return ViewPlan(crop, turn, colour)


def _draws(view: str, key: str) -> Float[np.ndarray, " draw"]:
    digest = hashlib.blake2b(f"{view}:{key}".encode(), digest_size=44).digest()
    return np.frombuffer(digest, "<u4") / 2**32


def _centre_crop(frames: np.ndarray, view: Size) -> tuple[np.ndarray, np.ndarray]:
    """The papers' resize and crop, to the pixel."""
    size = np.array(view)
    resized = np.floor(frames[..., None] * np.floor(size / CENTRE_CROP) / frames[:, None]).max(2)
    return _window(size, resized, np.round((resized - size) / 2))


def _random_crop(
    draws: np.ndarray, aspects: np.ndarray | int, view: Size
) -> tuple[np.ndarray, np.ndarray]:
    area = MIN_AREA + (1 - MIN_AREA) * draws[:, 0]
    stretch = WIDEST_ASPECT ** (2 * draws[:, 1] - 1) / aspects
    extent = np.sqrt(np.stack([area * stretch, area / stretch], 1))
    extent /= np.maximum(extent.max(1, keepdims=True), 1)
    size = np.array(view)
    resized = size / extent
    extent, centre = _window(size, resized, np.floor(draws[:, 2:4] * (resized - size)))
    extent[draws[:, 4] < 0.5, 0] *= -1
    return extent, centre


def _window(
    size: np.ndarray, resized: np.ndarray, corner: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The extent and centre of a view that is cut from a resized frame at this corner."""
    return size / resized, (2 * corner + size) / resized - 1


def _turn(draws: np.ndarray, shape: float) -> np.ndarray:
    scale = TURN_SCALES[0] + (TURN_SCALES[1] - TURN_SCALES[0]) * draws[:, 1]
    linear = _rotation(math.pi * (draws[:, 0] - 0.5)) / scale[:, None, None]
    linear *= [[1, 1 / shape], [shape, 1]]  # A turn in pixels, not in shares of each side.
    return np.concatenate([linear, 2 * TURN_SHIFT * (2 * draws[:, 2:4, None] - 1)], 2)


def _colour(draws: np.ndarray) -> np.ndarray:
    """Brightness, contrast, saturation, hue and greyscale as one linear map, made in YIQ."""
    amounts = (2 * draws[:, :4] - 1) * (draws[:, 4:5] < JITTER_CHANCE)
    brightness, contrast, saturation = (1 + JITTER * amounts[:, :3]).T[..., None, None]
    saturation = saturation * (draws[:, 5, None, None] >= GREY_CHANCE)
    in_yiq = np.tile(np.eye(3), (len(draws), 1, 1))
    in_yiq[:, 1:, 1:] = saturation * _rotation(2 * math.pi * HUE_JITTER * amounts[:, 3])
    mixing = contrast * (np.linalg.inv(_YIQ) @ in_yiq @ _YIQ)
    return brightness * np.concatenate([mixing, (1 - contrast).repeat(3, 1)], 2)


def _rotation(angles: np.ndarray) -> np.ndarray:
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2)
