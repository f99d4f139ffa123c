"""Brushed metal plates, most with one small defect, and its exact mask."""

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

KINDS = ("crack", "pit", "rust", "sound")
SIDE = 288
SUPERSAMPLING = 3
_COLOURS = {"crack": (25, 25, 30), "pit": (20, 20, 25), "rust": (135, 70, 30)}


def draw_plate(kind: str, seed: int) -> tuple[Image.Image, Image.Image]:
    """A picture and its one-bit mask. Every plate has rivets, which stand out but mean nothing."""
    rng = np.random.default_rng(seed)
    plate = _metal(rng)
    rivets = rng.uniform(0.1, 0.9, (rng.integers(2, 5), 2)) * SIDE
    draw = ImageDraw.Draw(plate)
    for x, y in rivets:
        draw.circle((x + 1.5, y + 2), 9, (70, 72, 78))
        draw.circle((x, y), 8.5, (175, 178, 184))
        draw.circle((x - 2.5, y - 2.5), 3, (235, 236, 240))
    plate = plate.filter(ImageFilter.GaussianBlur(0.6))
    spots = rng.uniform(0.12, 0.88, (8, 2)) * SIDE
    clearance = np.linalg.norm(spots[:, None] - rivets, axis=-1).min(1)
    defect = _defect(kind, spots[(clearance >= min(35, clearance.max())).argmax()], rng)
    if kind in _COLOURS:
        lip = ImageChops.offset(defect, 1, 2).point(lambda value: value // 2)
        plate.paste((240, 240, 240), mask=lip)
        plate.paste(_COLOURS[kind], mask=defect.point(lambda value: value * 5 // 6))
    return plate, defect.point(lambda value: 255 * (value > 60)).convert("1")


def _metal(rng: np.random.Generator) -> Image.Image:
    def noise(width: int, height: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((height, width), np.float32))
        return np.asarray(coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC))

    grey = rng.uniform(110, 175) + 14 * noise(3, 3) + 11 * noise(5, SIDE) + 3 * noise(SIDE, SIDE)
    grey = grey.T if rng.random() < 0.5 else grey
    return Image.fromarray((grey[..., None] * rng.uniform(0.96, 1.04, 3)).clip(0, 255).astype("u1"))


def _defect(kind: str, centre: np.ndarray, rng: np.random.Generator) -> Image.Image:
    """How much of each pixel the defect covers."""
    sheet = Image.new("L", (SIDE * SUPERSAMPLING,) * 2)
    draw, centre = ImageDraw.Draw(sheet), centre * SUPERSAMPLING
    if kind == "crack":
        headings = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.6, 8)
        path = np.cumsum(4 * SUPERSAMPLING * np.stack([np.cos(headings), np.sin(headings)], 1), 0)
        draw.line((centre + path - path.mean(0)).ravel().tolist(), 255, 2 * SUPERSAMPLING, "curve")
    elif kind == "pit":
        draw.circle(centre.tolist(), rng.uniform(3, 5) * SUPERSAMPLING, 255)
    elif kind == "rust":
        for offset in rng.normal(0, 4.5 * SUPERSAMPLING, (24, 2)):
            draw.circle((centre + offset).tolist(), rng.uniform(0.8, 2.6) * SUPERSAMPLING, 255)
    return sheet.reduce(SUPERSAMPLING)
