"""Bring deep, signed and floating-point values to the 8 bits that a backbone was trained on."""

import math
from typing import NamedTuple, Self

import numpy as np

HALF_OF_16_BITS = 2**15  # Some instruments store their zero here.
OVERSHOOT = 1 / 32  # Values may pass a range by this share of it before it is widened.
ROWS_AT_ONCE = 256


class Range(NamedTuple):
    """The values that become black and white."""

    low: float
    high: float

    @property
    def span(self) -> float:
        return self.high - self.low

    def __str__(self) -> str:
        return ":".join(repr(float(value)).removesuffix(".0") for value in self)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError unless the text is LOW:HIGH, or LOW,HIGH."""
        low, high = map(float, text.replace(",", ":").split(":"))
        if not -math.inf < low < high < math.inf:
            raise ValueError(text)
        return cls(low, high)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Values beyond the range are clipped, and those that are not finite are black."""
        scaled = np.empty(values.shape, np.uint8)
        for start in range(0, len(values), ROWS_AT_ONCE):
            rows = values[start : start + ROWS_AT_ONCE].astype(np.float64) - self.low
            rows = np.nan_to_num(rows, copy=False, posinf=0, neginf=0).clip(0, self.span)
            scaled[start : start + ROWS_AT_ONCE] = (rows * (255 / self.span)).round()
        return scaled


class Extent(NamedTuple):
    """The lowest and highest values in a photo."""

    low: float
    high: float
    is_float: bool

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """A value must be reached by two neighbours, so hot and dead pixels do not count."""
        is_float = values.dtype.kind == "f"
        left, right = (values[:, :-1], values[:, 1:]) if values.shape[1] > 1 else (values, values)
        lows, highs = np.maximum(left, right), np.minimum(left, right)
        if is_float:
            lows, highs = lows[np.isfinite(lows)], highs[np.isfinite(highs)]
        if not lows.size or not highs.size:
            return cls(0, 0, is_float)
        low, high = sorted([float(lows.min()), float(highs.max())])
        return cls(low, high, is_float)


def round_range(low: float, high: float) -> Range:
    """The round range that holds these values, so that other photos of the kind get it too.

    Values that start near a zero get a whole bit depth. Others, such as temperatures, would be
    flat in that, and get their own span, rounded outwards.
    """
    zero = _zero(low, high)
    if high > zero and zero <= low <= (zero + high) / 2:
        return Range(zero, zero + _depth(high - zero))
    step = 2.0 ** math.ceil(math.log2(high - low or abs(high) or 1)) / 8
    start = math.floor(low / step)
    return Range(start * step, max(start + 1, math.ceil(high / step)) * step)


def own_range(extent: Extent) -> Range:
    """The bit depth that one photo seems to have, when nothing else is known of it."""
    low, high, is_float = extent
    if low < -OVERSHOOT * abs(high):
        return round_range(low, high)
    if is_float and high <= 1 + OVERSHOOT:
        return Range(0, 1)
    zero = _zero(low, high)
    return Range(zero, zero + _depth(max(high - zero, 255)))


def version_1_range(values: np.ndarray) -> Range:
    """Format version 1: integers span 16 bits and floats 0 to 1, unless they run higher."""
    highest = float(values.max(initial=0, where=np.isfinite(values)))
    return Range(0, max(1 if values.dtype.kind == "f" else 65535, highest))


def _zero(low: float, high: float) -> int:
    return HALF_OF_16_BITS if low >= HALF_OF_16_BITS and high < 1.5 * HALF_OF_16_BITS else 0


def _depth(high: float) -> float:
    """White in the least even number of bits that holds a value: 1, ..., 255, 1023, 4095, ..."""
    top = 4.0 ** math.ceil(math.log2(high / (1 + OVERSHOOT)) / 2)
    return top - 1 if top >= 256 else top
