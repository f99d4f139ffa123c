"""Read the TIFF files whose depth or bands Pillow would refuse or cut."""

from typing import IO, TYPE_CHECKING

import numpy as np

from stages.images.raster import Raster, Reserve

if TYPE_CHECKING:
    from tifffile import TiffPage

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_ALPHAS = (1, 2)  # Of ExtraSamples. Zero is a band of other data.
_NO_DATA = 42113  # GDAL's tag.


def is_tiff(head: bytes) -> bool:
    return head[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def tiff_pages(file: IO[bytes]) -> list["TiffPage"]:
    """The pictures, without their thumbnails, pyramid levels and masks."""
    from tifffile import TiffFile

    pages = [page.aspage() for page in TiffFile(file).pages]
    return [page for page in pages if not page.is_reduced and not page.is_mask] or pages[:1]


def is_ordinary(page: "TiffPage") -> bool:
    """Whether it is 8-bit grey or RGB, or in a colour space that only Pillow converts."""
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return True
    n_colours = 3 if page.photometric == _RGB else 1
    return page.dtype in (np.uint8, np.bool_) and _n_bands(page) == n_colours


def read_tiff(page: "TiffPage", n_pages: int, reserve: Reserve) -> Raster:
    n_planes, _, height, width, n_interleaved = page.shaped
    reserve(height * width, 2 * page.nbytes // (height * width))
    first_slice = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    values = np.moveaxis(first_slice, 0, 2).reshape(height, width, n_planes * n_interleaved)
    if _NO_DATA in page.tags and values.dtype != np.uint8:
        values = np.where(values == page.nodata, np.float32(np.nan), values)
    # Writers tag a fourth band as alpha whatever it is. True alpha is mostly clear or opaque.
    last = values[..., -1]
    is_like_alpha = bool(np.isin(last, (0, last.max())).mean() > 0.5)
    return Raster(
        values,
        has_alpha=_n_bands(page) < page.samplesperpixel and is_like_alpha,
        is_inverted=page.photometric == _WHITE_IS_ZERO,
        orientation=int(page.tags.valueof("Orientation", 1)),
        n_pages=n_pages,
    )


def _n_bands(page: "TiffPage") -> int:
    """Not counting alpha, which a file has only beside its grey or its three colours."""
    extras = page.extrasamples
    is_alpha = len(extras) == 1 and extras[0] in _ALPHAS
    is_bare_rgba = not extras and page.photometric == _RGB and page.samplesperpixel == 4
    return page.samplesperpixel - (is_alpha or (is_bare_rgba and page.dtype == np.uint8))
