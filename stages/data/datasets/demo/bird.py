"""The demo's birds. Two species share each head, wing and tail, so no one part gives the class."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from stages.data.datasets.demo.canvas import (
    BLACK,
    WHITE,
    Canvas,
    Colour,
    Leaf,
    bar,
    hsv,
    mix,
    ring,
)

KEYPOINTS = ("beak", "eye", "breast", "wing", "tail", "feet")
RED, GOLD, BLUE, TEAL = (222, 44, 48), (250, 196, 40), (44, 96, 220), (16, 160, 140)
ORANGE, HORN = (244, 128, 28), (96, 72, 56)
HEAD_RADIUS = 0.27


def _crested(canvas: Canvas, centre: complex, ahead: complex) -> complex:
    for angle in (-2.5, -2.15, -1.8, -1.45):
        canvas.shade(Leaf(centre, centre + 0.62 * ahead * np.exp(1j * angle), 0.08).outline(), RED)
    return _head(canvas, centre, ahead, RED, beak=(0.52, 0.11, GOLD))


def _big_billed(canvas: Canvas, centre: complex, ahead: complex) -> complex:
    return _head(canvas, centre, ahead, (52, 50, 62), beak=(0.85, 0.17, ORANGE))


def _needle_billed(canvas: Canvas, centre: complex, ahead: complex) -> complex:
    return _head(canvas, centre, ahead, BLUE, beak=(0.85, 0.04, HORN))


def _head(
    canvas: Canvas,
    centre: complex,
    ahead: complex,
    colour: Colour,
    beak: tuple[float, float, Colour],
) -> complex:
    """Draw a head that looks towards `ahead`, and return the middle of its beak."""
    length, radius, beak_colour = beak
    bill = Leaf(centre + 0.1 * ahead, centre + (length + 0.06j) * ahead, radius, bend=-radius / 3)
    canvas.shade(bill.outline(), beak_colour)
    canvas.shade(ring(centre, HEAD_RADIUS), colour)
    eye = _eye(centre, ahead)
    canvas.fill(ring(eye, 0.085), WHITE)
    canvas.fill(ring(eye + 0.012 * ahead, 0.052), BLACK)
    canvas.fill(ring(eye - 0.02j, 0.018), WHITE)
    return complex(bill.at(0.55, 0))


def _eye(centre: complex, ahead: complex) -> complex:
    return centre + (0.07 - 0.05j) * ahead


def _barred(canvas: Canvas, wing: Leaf) -> None:
    canvas.shade(wing.outline(), WHITE)
    for start in np.arange(0.1, 0.9, 0.17):
        canvas.fill(wing.outline(start, start + 0.085), BLACK)


def _spotted(canvas: Canvas, wing: Leaf) -> None:
    canvas.shade(wing.outline(), (110, 48, 150))
    for column, along in enumerate(np.arange(0.14, 0.8, 0.125)):
        for across in (0,) if column % 2 else (-0.55, 0.55):
            canvas.fill(ring(complex(wing.at(along, across)), 0.052), WHITE)


def _golden(canvas: Canvas, wing: Leaf) -> None:
    canvas.shade(wing.outline(), mix(GOLD, ORANGE, 0.5))
    for across in (-0.6, 0.6, 0):
        feather = Leaf(complex(wing.at(0.08, across)), complex(wing.at(0.9, across)), 0.085)
        canvas.shade(feather.outline(), GOLD)


def _fan(canvas: Canvas, base: complex, away: complex) -> None:
    for angle in (-0.6, 0.6, -0.3, 0.3, 0):
        feather = Leaf(base, base + 0.8 * away * np.exp(1j * angle), 0.11, fullness=2)
        canvas.shade(feather.outline(), TEAL)
        canvas.fill(ring(complex(feather.at(0.78, 0)), 0.06), GOLD)
        canvas.fill(ring(complex(feather.at(0.78, 0)), 0.035), BLUE)


def _fork(canvas: Canvas, base: complex, away: complex) -> None:
    for side in (-1, 1):
        prong = Leaf(base, base + away * np.exp(0.33j * side), 0.11, bend=-0.06 * side)
        canvas.shade(prong.outline(), (44, 48, 84))
        canvas.fill(prong.outline(0.72, 1), WHITE)


def _plume(canvas: Canvas, base: complex, away: complex) -> None:
    for length, bend in ((0.7, 0.3), (0.85, 0.19), (0.95, 0.04)):
        plume = Leaf(base, base + length * away * np.exp(1j * bend), 0.09, bend, fullness=1.4)
        canvas.shade(plume.outline(), (240, 84, 150))


@dataclass(frozen=True)
class Species:
    head: Callable[[Canvas, complex, complex], complex]
    wing: Callable[[Canvas, Leaf], None]
    tail: Callable[[Canvas, complex, complex], None]


SPECIES = {
    "barred-crest": Species(_crested, _barred, _fan),
    "spotted-crest": Species(_crested, _spotted, _fork),
    "spotted-bigbill": Species(_big_billed, _spotted, _plume),
    "golden-bigbill": Species(_big_billed, _golden, _fan),
    "golden-needlebill": Species(_needle_billed, _golden, _fork),
    "barred-needlebill": Species(_needle_billed, _barred, _plume),
}


def draw_bird(
    species: Species, size: tuple[int, int], rng: np.random.Generator
) -> tuple[Image.Image, np.ndarray]:
    """A bird in a random pose on a transparent sheet, and its `KEYPOINTS` as complex pixels."""

    def turn(low: float, high: float) -> complex:
        return np.exp(1j * rng.uniform(low, high))

    scale = min(size) * rng.uniform(0.24, 0.3)
    origin = complex(*(rng.uniform(1.55 * scale, side - 1.55 * scale) for side in size))
    canvas = Canvas(size, scale * turn(-0.45, 0.45), origin, mirror=rng.random() < 0.5)
    plumage = hsv(rng.random(), rng.uniform(0.15, 0.45), rng.uniform(0.65, 0.95))

    rump, away = -0.45 + 0.08j, -turn(-0.2, 0.55)
    species.tail(canvas, rump, away)
    feet = [hip + 0.55j * turn(-0.3, 0.3) for hip in (-0.05 + 0.3j, 0.18 + 0.3j)]
    for foot in feet:
        canvas.fill(bar(foot.real / 2 + 0.3j, foot, 0.028), HORN)
        for toe in (0.18, 0.13 + 0.09j, -0.11 + 0.04j):
            canvas.fill(bar(foot, foot + toe, 0.022), HORN)
    head, ahead = 0.35 + 0.55 * turn(-1.5, -0.95), turn(-0.5, 0.45)
    canvas.shade(Leaf(0.15 + 0.25j, head, 0.24, fullness=1).outline(), plumage)
    body = Leaf(0.62 - 0.08j, -0.72 + 0.1j, rng.uniform(0.38, 0.46), bend=-0.06)
    canvas.shade(body.outline(), plumage)
    shoulder = 0.3 - 0.04j
    wing = Leaf(shoulder, shoulder - 0.95 * turn(-0.25, 0.9), 0.28)
    species.wing(canvas, wing)
    beak = species.head(canvas, head, ahead)

    points = [beak, _eye(head, ahead), 0.42 + 0.16j, wing.at(0.45, 0), rump + 0.3 * away, feet[1]]
    return canvas.finish(), canvas.place(np.array(points))
