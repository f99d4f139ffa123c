"""A photo's stored values, before they are made into an 8-bit picture."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Shaped
from PIL import Image

from stages.images.decode_options import DecodeOptions
from stages.images.errors import Unreadable
from stages.images.scaling import Extent, Range

# Reserves memory before decoding. It takes the number of pixels and the bytes for each.
Reserve = Callable[[int, int], None]


@dataclass(frozen=True)
class Raster:
    values: Shaped[np.ndarray, "height width band"]
    has_alpha: bool = False  # In the last band.
    is_inverted: bool = False  # Whether the lowest value is white.
    orientation: int = 1
    n_pages: int = 1

    def n_unused_bands(self, decoding: DecodeOptions) -> int:
        return self.values.shape[2] - len(set(self._bands(decoding))) - self._uses_alpha(decoding)

    def picture(self, decoding: DecodeOptions) -> tuple[Image.Image, Extent | None]:
        """The 8-bit picture, and the span of the values if the pixel range scaled them."""
        values, extent = self.values[..., self._bands(decoding)], None
        if values.dtype != np.uint8:
            extent = Extent.of(values)
            values = decoding.range_for(values, extent).apply(values)
        if self.is_inverted:
            values = 255 - values
        image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
        if self._uses_alpha(decoding) and (opaque := Extent.of(self.values[..., -1]).high) > 0:
            # Deep files give opaque as their type's greatest value, or as their sensor's.
            opaque = 255 if self.values.dtype == np.uint8 else opaque
            image.putalpha(Image.fromarray(Range(0, opaque).apply(self.values[..., -1])))
        return image, extent

    def _uses_alpha(self, decoding: DecodeOptions) -> bool:
        return self.has_alpha and not decoding.bands

    def _bands(self, decoding: DecodeOptions) -> list[int]:
        n_bands = self.values.shape[2]
        if not decoding.bands:
            return [0, 1, 2] if n_bands - self.has_alpha >= 3 else [0]
        if max(decoding.bands) > n_bands:
            raise Unreadable(
                f"it has {n_bands} band(s), and --bands asks for {max(decoding.bands)}"
            )
        return [band - 1 for band in decoding.bands]


def check_page(page: int, n_pages: int) -> None:
    if page > n_pages:
        raise Unreadable(f"it has {n_pages} page(s), and --page asks for {page}")
