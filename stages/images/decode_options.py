"""The choices that turn a file's values into a picture. They hold for a whole data set."""

from dataclasses import dataclass

import numpy as np

from cache.errors import PipelineError
from stages.images.scaling import Extent, Range, own_range, version_1_range

# The pixel ranges that are not LOW:HIGH.
PER_FILE = "per-file"  # Each deep photo is scaled by the bit depth that it seems to have.
UNUSED = "8-bit"  # The same, for a data set that has only ordinary photos.
VERSION_1 = "version-1"  # For caches and models of format version 1, which record no range.
NAMED_RANGES = (PER_FILE, UNUSED, VERSION_1)


@dataclass(frozen=True)
class DecodeOptions:
    pixel_range: str = PER_FILE
    page: int = 1
    bands: tuple[int, ...] | None = None  # One, or red, green and blue; numbered from 1.

    @property
    def fixed_range(self) -> Range | None:
        return None if self.pixel_range in NAMED_RANGES else Range.parse(self.pixel_range)

    @property
    def selection(self) -> str:
        """The page and bands as text for a cache key. It is empty for the defaults."""
        return "" if (self.page, self.bands) == (1, None) else f"{self.page}{self.bands}"

    def range_for(self, values: np.ndarray, extent: Extent) -> Range:
        if self.pixel_range == VERSION_1:
            return version_1_range(values)
        return self.fixed_range or own_range(extent)


def check_same_scaling(model: str, cache: str, location: str) -> None:
    """Refuse a cache whose photos a model with this pixel range would have seen differently."""
    needed = PER_FILE if model == UNUSED else model
    if cache not in (needed, UNUSED) and (model, cache) != (UNUSED, VERSION_1):
        raise PipelineError(
            f"The model scales deep pixels by the range {needed}, and {location} by {cache}. Run "
            f"`pipeline embed` with --pixel-range {needed}, or train a new model."
        )
