"""A photo's masks, as small PNG files that span the upright photo."""

import io
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from PIL import Image

from cache.errors import PipelineError
from stages.console import some
from stages.data.datasets.masks import could_be_inverted, has_contrast
from stages.data.datasets.model import OBJECT, Mask, Photo
from stages.images.decode import SIDEWAYS, Decoded, upright

MASK_KINDS = ("mask", "part_mask")
PUBLISHED_SIDE = 256  # The published sets outline one large object.
OWN_SIDE = 1024
N_CHECKED = 100  # About so many masks, shared among the classes, are checked.
MIN_OF_A_CLASS = 3  # Fewer may all be large findings.
MOST_OF_BORDER = 0.75

Read = tuple[Mask, np.ndarray]  # A mask, and the values that it was read as.


def masks_of(photo: Photo) -> dict[str, Mask]:
    if photo.annotations is None:
        return {}
    return {kind: mask for kind in MASK_KINDS if (mask := getattr(photo.annotations, kind))}


def published_mask(mask: Mask) -> bytes:
    image = Image.fromarray(mask.values().astype(np.uint8))
    image.thumbnail((PUBLISHED_SIDE, PUBLISHED_SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    return _png(image)


def own_mask(mask: Mask, photo: Decoded) -> bytes:
    """Raises ValueError if the mask cannot be laid over the photo."""
    image = Image.fromarray(mask.values().astype(np.uint8))
    size = photo.width, photo.height
    if not _has_shape(image.size, size):
        if photo.orientation not in SIDEWAYS or not _has_shape(image.size[::-1], size):
            raise ValueError(
                f"it is {image.width}x{image.height}, which is not the shape of the photo's "
                f"{photo.width}x{photo.height}"
            )
        image = upright(image, photo.orientation)  # It was drawn on the pixels as they are stored.
    return _png(_shrunk(image))


def refuse_misread_masks(photos: Sequence[Photo], pngs: pa.ChunkedArray) -> None:
    """Refuse masks whose background is not black. `pngs` has each photo's mask, or null."""
    by_class = defaultdict(list)
    for id in np.flatnonzero(pngs.is_valid().to_numpy()).tolist():
        by_class[photos[id].labels].append(id)
    samples = [
        [
            (masks_of(photos[id])["mask"], np.asarray(Image.open(io.BytesIO(pngs[id].as_py()))))
            for id in ids[:: max(1, len(ids) * len(by_class) // N_CHECKED)]
        ]
        for ids in by_class.values()
    ]
    for sample in _together_and_alone(samples):
        _refuse_coloured_grounds(sample)
    # A class whose masks all fill the frame may be all object, or the clean class drawn on white.
    telling = [sample for sample in samples if not all(values.all() for _, values in sample)]
    for sample in _together_and_alone(telling):
        _refuse_inverted(sample)


def _together_and_alone(samples: list[list[Read]]) -> list[list[Read]]:
    """One class's masks may come from another tool than the rest."""
    together = [read for sample in samples for read in sample]
    return [together, *(sample for sample in samples if len(sample) >= MIN_OF_A_CLASS)]


def _refuse_coloured_grounds(sample: Sequence[Read]) -> None:
    """Shapes on any ground but black, such as red on white, are read as one whole frame."""
    lost = [str(mask.file) for mask, values in sample if values.all() and has_contrast(mask)]
    if len(lost) > sum(values.any() and not values.all() for _, values in sample):
        raise PipelineError(
            f"The masks have shapes, but no black background: {some(lost, 3)}. Whatever is not "
            "black is read as the finding, so make the background black or transparent."
        )


def _refuse_inverted(sample: Sequence[Read]) -> None:
    """Most such masks mark the frame's border, and leave a hole inside it."""
    n_counted, suspects = len(sample), [mask for mask, values in sample if _surrounds(values)]
    if len(suspects) <= n_counted / 2:
        return
    inverted = [str(mask.file) for mask in suspects if could_be_inverted(mask)]
    if len(inverted) > n_counted / 2:
        raise PipelineError(
            f"The masks seem to be drawn black on white: {len(inverted):,} of the {n_counted:,} "
            f"that were checked are white along most of the border: {some(inverted, 3)}. "
            "White is read as the finding, so invert the masks. If the finding really is the white "
            "part, save them with the values 0 and 1, which are taken as they are."
        )


def is_placed_by_guess(width: int, height: int, orientation: int) -> bool:
    """Whether a photo is turned in a way that its mask's shape does not show."""
    return orientation != 1 and (
        orientation not in SIDEWAYS or _has_shape((height, width), (width, height))
    )


def _surrounds(values: np.ndarray) -> bool:
    """Whether a mask marks most of the frame's border, but not the whole frame."""
    is_object = values == OBJECT
    border = np.concatenate([is_object[0], is_object[-1], is_object[:, 0], is_object[:, -1]])
    return bool(border.mean() > MOST_OF_BORDER and not is_object.all())


def _has_shape(size: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether one size is the other scaled, give or take a pixel of rounding in each."""
    (width, height), (other_width, other_height) = size, other
    return abs(width * other_height - height * other_width) <= max(*size, *other)


def _shrunk(image: Image.Image) -> Image.Image:
    """A new pixel is object if any that it covers is, so that no finding vanishes."""
    if max(image.size) <= OWN_SIDE:
        return image
    is_object = np.asarray(image) == OBJECT
    image.thumbnail((OWN_SIDE, OWN_SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    for axis, n_new in enumerate((image.height, image.width)):
        starts = np.arange(n_new) * is_object.shape[axis] // n_new
        is_object = np.logical_or.reduceat(is_object, starts, axis)
    return Image.fromarray(np.where(is_object, np.uint8(OBJECT), np.asarray(image)))


def _png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
