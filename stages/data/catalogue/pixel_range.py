"""Choose the one range that scales a data set's deep photos, and say what it does to them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stages.console import note, some
from stages.images.decode_options import PER_FILE, UNUSED, VERSION_1, DecodeOptions
from stages.images.keys import key_of
from stages.images.scaling import OVERSHOOT, Extent, Range, own_range, round_range

STRAY_SHARE = 0.01  # This share of the darkest and brightest photos may be clipped.
MIN_MIXED_DEPTHS = 3
FLAT_SHARE = 1 / 16  # A photo that spans less of the range is nearly of one tone.


def choose_pixel_range(survey: pa.Table, splits: Sequence[str], last: str | None) -> str:
    """`last` is the last run's choice. It is kept for as long as it fits most of the photos."""
    if pc.all(survey["is_ordinary"]).as_py():
        return last if last == VERSION_1 else UNUSED
    if "train" in splits:
        survey = survey.filter(pa.array([split == "train" for split in splits]))
    extents = list(_extents(survey).values())
    if not extents:
        return PER_FILE
    if last not in (None, UNUSED, VERSION_1) and _serves(DecodeOptions(str(last)), extents):
        return str(last)
    if _mixes_depths(extents):
        return PER_FILE
    lows, highs, _ = zip(*extents, strict=True)
    low = np.quantile(lows, STRAY_SHARE, method="lower")
    return str(round_range(low, np.quantile(highs, 1 - STRAY_SHARE, method="higher")))


def cache_keys(survey: pa.Table, decoding: DecodeOptions) -> list[str]:
    """An ordinary photo's key is its content hash. Another's also says how it was read."""
    columns = survey["hash"], survey["is_ordinary"], survey["low"].is_valid()
    keys = []
    for hash, is_ordinary, is_deep in zip(*(c.to_pylist() for c in columns), strict=True):
        if is_ordinary or decoding.pixel_range == VERSION_1:
            keys.append(key_of(hash, decoding.selection))
        else:
            scaling = (decoding.fixed_range or PER_FILE) if is_deep else UNUSED
            keys.append(key_of(hash, f"{scaling}{decoding.selection}"))
    return keys


def report_pixel_range(survey: pa.Table, decoding: DecodeOptions) -> None:
    extents, scale = _extents(survey), decoding.fixed_range
    if not extents or decoding.pixel_range == VERSION_1:
        return
    if scale is None:
        note(
            f"{len(extents):,} photo(s) have more than 8 bits, and each is scaled by the depth "
            "that it seems to have. If they are of one depth, pass --pixel-range LOW:HIGH, so that "
            "a dark photo stays dark."
        )
        return
    note(
        f"{len(extents):,} photo(s) have more than 8 bits. {scale.low:g} is black and "
        f"{scale.high:g} white in all of them (--pixel-range {scale})."
    )
    if clipped := [path for path, extent in extents.items() if _is_clipped(extent, scale)]:
        note(
            f"{len(clipped):,} photo(s) have values beyond that range, which are clipped: "
            f"{some(clipped)}"
        )
    if flat := [path for path, extent in extents.items() if _is_flat(extent, scale)]:
        note(
            f"{len(flat):,} photo(s) are nearly of one tone in that range. If they are of another "
            f"depth than the rest, pass --pixel-range {PER_FILE}: {some(flat)}"
        )


def _extents(survey: pa.Table) -> dict[str, Extent]:
    deep = survey.select(["path", *Extent._fields]).filter(pc.field("low").is_valid())
    return {row.pop("path"): Extent(**row) for row in deep.to_pylist()}


def _serves(decoding: DecodeOptions, extents: Sequence[Extent]) -> bool:
    """A range has stopped serving if it clips most photos, or is far too wide for all."""
    scale = decoding.fixed_range
    if scale is None:
        return len(set(map(own_range, extents))) >= MIN_MIXED_DEPTHS
    n_clipped = sum(_is_clipped(extent, scale) for extent in extents)
    together = Extent(min(e.low for e in extents), max(e.high for e in extents), False)
    return n_clipped <= len(extents) / 2 and not _is_flat(together, scale)


def _mixes_depths(extents: Sequence[Extent]) -> bool:
    """Whether the photos are surely stored at different bit depths.

    A dark photo looks like one of a lower depth, so two apparent depths prove nothing. It takes
    three, with every photo filling its own, or floats from 0 to 1 beside integers.
    """
    ranges = list(map(own_range, extents))
    has_shares = any(e.is_float and r == (0, 1) for e, r in zip(extents, ranges, strict=True))
    if has_shares and not all(extent.is_float for extent in extents):
        return True
    all_fill = all(e.high > r.low + r.span / 2 for e, r in zip(extents, ranges, strict=True))
    return all_fill and len(set(ranges)) >= MIN_MIXED_DEPTHS


def _is_clipped(extent: Extent, scale: Range) -> bool:
    return max(scale.low - extent.low, extent.high - scale.high) > OVERSHOOT * scale.span


def _is_flat(extent: Extent, scale: Range) -> bool:
    return extent.high - extent.low < FLAT_SHARE * scale.span
