"""Smooth, shaded shapes. Points are complex numbers, with y pointing down."""

import colorsys
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

SUPERSAMPLING = 2
N_SHADES = 7
LIGHT = -0.3 - 0.6j
Colour = tuple[int, ...]
WHITE, BLACK = (250, 248, 240), (28, 26, 32)


def hsv(hue: float, saturation: float, value: float) -> Colour:
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def mix(first: Colour, second: Colour, share: float) -> Colour:
    return tuple(round(a + (b - a) * share) for a, b in zip(first, second, strict=True))


def ring(centre: complex, radius: float, n_points: int = 28) -> np.ndarray:
    """The corners of a regular polygon, the first at the top."""
    return centre - 1j * radius * np.exp(2j * np.pi * np.arange(n_points) / n_points)


def star(centre: complex, radius: float, n_rays: int, waist: float = 0.45) -> np.ndarray:
    return centre + ring(0, radius, 2 * n_rays) * np.tile([1, waist], n_rays)


def bar(start: complex, end: complex, radius: float) -> np.ndarray:
    across = 1j * radius * (end - start) / abs(end - start)
    return np.array([start + across, end + across, end - across, start - across])


@dataclass(frozen=True)
class Leaf:
    """A pointed oval: the shape of leaves, feathers, wings and bodies."""

    base: complex
    tip: complex
    radius: float
    bend: float = 0
    fullness: float = 0.7  # Below 1 the base is the blunter end, and above 1 the tip.

    def at(self, along: np.ndarray | float, across: np.ndarray | float) -> np.ndarray:
        """Points on the leaf, with `along` from 0 to 1 and `across` from -1 to 1."""
        axis = self.tip - self.base
        width = self.radius * np.abs(np.sin(np.pi * along**self.fullness)) ** 0.7
        offset = across * width + self.bend * np.sin(np.pi * along)
        return self.base + axis * along + 1j * offset * axis / abs(axis)

    def outline(self, start: float = 0, stop: float = 1) -> np.ndarray:
        along = start + (stop - start) * (1 - np.cos(np.linspace(0, np.pi, 16))) / 2
        return np.concatenate([self.at(along, 1), self.at(along[::-1], -1)])


class Canvas:
    """A transparent sheet. `place` takes the coordinates of shapes to the picture's pixels."""

    def __init__(
        self, size: tuple[int, int], scale: complex = 1, origin: complex = 0, mirror: bool = False
    ) -> None:
        self._scale, self._origin, self._mirror = scale, origin, mirror
        self._sheet = Image.new("RGBA", (size[0] * SUPERSAMPLING, size[1] * SUPERSAMPLING))
        self._draw = ImageDraw.Draw(self._sheet)

    def place(self, points: np.ndarray) -> np.ndarray:
        return self._origin + self._scale * (-points.conj() if self._mirror else points)

    def fill(self, outline: np.ndarray, colour: Colour) -> None:
        self._polygon(self.place(outline), colour)

    def shade(self, outline: np.ndarray, colour: Colour) -> None:
        """Fill a shape so that it looks round, with ever lighter copies shrunk to the light."""
        points = self.place(outline)
        lit = points[np.argmax(((points - points.mean()) / LIGHT).real)]
        highlight = 0.6 * points.mean() + 0.4 * lit
        dark, light = mix(colour, BLACK, 0.3), mix(colour, WHITE, 0.15)
        for step in np.linspace(0, 1, N_SHADES):
            shrunk = highlight + (points - highlight) * (1 - 0.6 * step**1.6)
            self._polygon(shrunk, mix(dark, light, step**0.8))

    def finish(self) -> Image.Image:
        return self._sheet.reduce(SUPERSAMPLING)

    def _polygon(self, points: np.ndarray, colour: Colour) -> None:
        self._draw.polygon((points * SUPERSAMPLING).view(float).tolist(), fill=colour)
