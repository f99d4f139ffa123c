"""Text in pictures. Matplotlib is imported late, which spares `predict` its start-up."""

from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from stages.explanations import parts

INK, FAINT, WARNING = "#1b1f24", "#57606a", "#b3410c"
LEADING, BASELINE = 1.45, 1.05  # A line's height and its baseline's depth, in font sizes.
LONGEST = 400  # Letters.

Point = tuple[float, float]


def line_height(size: int) -> int:
    return round(LEADING * size)


def write(picture: Image.Image, at: Point, text: str, size: int, colour: str = INK) -> None:
    """Write one line, whose top left corner is `at`."""
    picture.paste(colour, (round(at[0]), round(at[1])), _stencil(text, size))


def wrap(text: str, size: int, width: int, most: int) -> list[str]:
    """At most this many lines that fit the width. The last ends in … if text is left over."""
    rest = "".join(" " if letter.isspace() or letter < " " else letter for letter in text[:LONGEST])
    rest, lines = rest.encode(errors="replace").decode().strip(), list[str]()
    while rest and len(lines) < most:
        end = len(rest)
        while end > 1 and (length := _stencil(rest[:end], size).width) > width:
            end = max(1, min(end - 1, end * width // length))
        if end < len(rest) and len(lines) == most - 1:
            return [*lines, rest[: max(end - 2, 0)] + "…"]
        if end < len(rest):
            end = next(filter(None, (rest.rfind(mark, end // 2, end) + 1 for mark in " _")), end)
        lines.append(rest[:end].rstrip())
        rest = rest[end:].lstrip()
    return lines


def badge(picture: Image.Image, centre: Point, part: int, radius: int) -> None:
    """A part's number, counted from 1, on a disc of its colour."""
    ImageDraw.Draw(picture).circle(centre, radius, parts.colour(part), "white")
    number, size = str(part + 1), round(1.3 * radius)
    width, height = _stencil(number, size).size
    write(picture, (centre[0] - width / 2, centre[1] - height / 2), number, size, parts.ink(part))


@lru_cache(256)
def _stencil(text: str, size: int) -> Image.Image:
    """Pillow takes one font for a line, and a line may need several."""
    from matplotlib.backends.backend_agg import RendererAgg
    from matplotlib.font_manager import FontProperties

    from stages.explanations import fonts

    font = FontProperties(family=fonts.families(text), size=size)
    with fonts.quietly():
        width = RendererAgg(1, 1, 72).get_text_width_height_descent(text, font, False)[0]
        canvas = RendererAgg(int(width) + 2, line_height(size), 72)
        canvas.draw_text(canvas.new_gc(), 0, BASELINE * size, text, font, 0)
    return Image.fromarray(np.array(canvas.buffer_rgba())[..., 3])
