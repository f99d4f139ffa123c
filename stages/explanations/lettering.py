"""Text in pictures."""

from functools import cache
from pathlib import Path

from PIL import ImageDraw, ImageFont

from stages.explanations import parts

INK, FAINT = "#1b1f24", "#5f6873"
LONGEST = 200

Point = tuple[float, float]


@cache
def font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    """Matplotlib's copy of DejaVu, which is on every machine and covers many scripts."""
    from matplotlib import get_data_path

    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", name), size)


def write(
    draw: ImageDraw.ImageDraw,
    at: Point,
    text: str,
    face: ImageFont.FreeTypeFont,
    width: float,
    colour: str = INK,
) -> None:
    """Write one line, cut short if it is wider than `width`."""
    text = "".join(letter if letter.isprintable() else " " for letter in text[:LONGEST])
    while len(text) > 1 and face.getlength(text) > width:
        text = text[:-2] + "…"
    draw.text(at, text, colour, face)


def badge(draw: ImageDraw.ImageDraw, centre: Point, part: int, radius: int) -> None:
    """A part's number, counted from 1, on a disc of its colour."""
    draw.circle(centre, radius, parts.colour(part), "white")
    draw.text(centre, str(part + 1), parts.ink(part), font(round(1.2 * radius), True), "mm")
