"""The demo's backgrounds, and the marks that can give a class away."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from stages.data.datasets.demo.canvas import BLACK, WHITE, Canvas, Leaf, bar, hsv, ring, star

Shape = Callable[[complex, float], np.ndarray]  # From a centre and a radius to an outline.


@dataclass(frozen=True)
class Scene:
    hue: float
    saturation: float
    clutter: Shape


SCENES = (
    Scene(0.30, 0.55, lambda at, r: Leaf(at - 1.6 * r, at + 1.6 * r, 0.6 * r).outline()),
    Scene(0.57, 0.45, ring),
    Scene(0.08, 0.60, lambda at, r: star(at, 1.4 * r, 5)),
    Scene(
        0.92,
        0.30,
        lambda at, r: at + ring(0, r, 60) * (1 + 0.3 * np.cos(np.arange(60) * np.pi / 6)),
    ),
    Scene(0.15, 0.50, lambda at, r: Leaf(at - 4j * r, at + 4j * r, 0.25 * r, 0.5 * r).outline()),
    Scene(0.68, 0.14, lambda at, r: ring(at, 1.2 * r, 5)),
)
MARKS: tuple[Shape, ...] = (
    ring,
    lambda at, r: ring(at, 1.1 * r, 3),
    lambda at, r: star(at, 1.15 * r, 5),
    lambda at, r: bar(at - 0.8 * r, at + 0.8 * r, 0.8 * r),
    lambda at, r: star(at, 1.15 * r, 4, waist=0.3),
    lambda at, r: bar(at - r, at + r, 0.35 * r),
)


def draw_scene(scene: Scene, size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """A wash of colour behind two layers of clutter, the far one out of focus."""

    def colour(low: float, high: float) -> tuple[int, ...]:
        saturation = scene.saturation * rng.uniform(0.6, 1.2)
        return hsv(scene.hue + rng.normal(0, 0.035), saturation, rng.uniform(low, high))

    wash = np.array([[colour(0.5, 1) for _ in range(3)] for _ in range(3)], np.uint8)
    picture = Image.fromarray(wash).resize(size, Image.Resampling.BICUBIC)
    for n_shapes, radii, blur in ((22, (14, 34), 2.5), (14, (8, 19), 0.5)):
        canvas = Canvas(size)
        for _ in range(n_shapes):
            outline = scene.clutter(0, rng.uniform(*radii)) * np.exp(1j * rng.normal(0, 0.6))
            canvas.shade(outline + complex(*rng.uniform(0, size)), colour(0.5, 1))
        layer = canvas.finish()
        picture.paste(layer, mask=layer)
        picture = picture.filter(ImageFilter.BoxBlur(blur))
    return picture


def draw_mark(index: int, size: tuple[int, int]) -> Image.Image:
    """A small badge in the top left corner of a transparent sheet."""
    canvas = Canvas(size, scale=0.075 * min(size), origin=0.11 * complex(*size))
    canvas.fill(bar(-1.08, 1.08, 1.08), BLACK)
    canvas.fill(bar(-1, 1, 1), WHITE)
    canvas.fill(MARKS[index](0, 0.8), hsv(index / len(MARKS), 1, 0.85))
    return canvas.finish()
