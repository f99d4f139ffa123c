"""Lay out one prediction's picture. It is narrow, and its letters large, to read on a phone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from stages.explanations.lettering import FAINT, INK, WARNING, badge, line_height, wrap, write
from stages.explanations.overlays import TILE, heat_colours
from stages.explanations.reading import Reading, isolated

N_EXEMPLARS, N_COLUMNS = 3, 2
WIDTH, MARGIN, GAP = 900, 24, 20
INNER = WIDTH - 2 * MARGIN
COLUMN = (INNER - GAP) // N_COLUMNS
PANEL = (COLUMN, 480)  # The most that a photo takes.
WIDE_PANEL, WIDE_FROM = (INNER, COLUMN), 2  # For a photo this many times as wide as it is tall.
TITLE, TEXT = 44, 28  # On a phone 390 points wide, text is 12 points.
SMALL_TILE, BADGE = 98, 18


@dataclass(frozen=True)
class Part:
    number: int  # From 1. A number has the same colour in every picture.
    say: float  # Its weight in the prediction.
    label: str  # The class that it votes for...
    vote: float  # ...and how surely.
    prototype: int | None  # Which of that class's prototypes it is nearest, if the head has any.
    close_up: Image.Image = field(repr=False)
    exemplars: list[Image.Image] = field(repr=False)  # This part in training photos of that class.


class Panel(NamedTuple):
    title: str
    image: Image.Image
    legend: str = ""


def legend(panels: Sequence[Panel]) -> str:
    return " ".join(dict.fromkeys(panel.legend for panel in reversed(panels) if panel.legend))


def dissent(part: Part, answers: Sequence[str]) -> str:
    """Nearly every part votes for the answer. Only the exceptions are worth words."""
    return "" if part.label in answers else f"Suggests {isolated(part.label)}"


def compose(
    source: str,
    reading: Reading,
    truth: tuple[str, bool] | None,
    panels: Sequence[Panel],
    parts: Sequence[Part],
    answers: Sequence[str],
) -> Image.Image:
    """`truth` is a sentence on the true label, and whether the answer agrees with it."""
    header = [_text(source, colour=FAINT), _text(reading.answer, TITLE, most=3)]
    if reading.rivals:
        header.append(_text(f"Next: {reading.rivals}", colour=FAINT))
    if truth:
        header.append(_text(truth[0], colour=INK if truth[1] else WARNING))
    header += [_text(f"{k}. {why}", colour=WARNING, most=4) for k, why in reading.cautions.items()]
    n_columns = N_COLUMNS if panels[0].image.width <= COLUMN else 1
    width = COLUMN if n_columns > 1 else INNER
    cells = [_stack([_text(each.title, width=width, most=1), each.image]) for each in panels]
    if len(cells) % n_columns:  # The legend fills the gap.
        blocks = [_stack(header), _grid([*cells, _legend(panels, COLUMN)], n_columns)]
    else:
        blocks = [_stack(header), _grid(cells, n_columns), _legend(panels, INNER)]
    if parts:
        blocks.append(_parts(parts, answers))
    body = _stack(blocks, GAP)
    sheet = Image.new("RGB", (WIDTH, body.height + 2 * MARGIN), "white")
    sheet.paste(body, (MARGIN, MARGIN))
    return sheet


def _legend(panels: Sequence[Panel], width: int) -> Image.Image:
    scale = Image.new("RGB", (width, line_height(TEXT)), "white")
    ramp = heat_colours(np.linspace(0, 1, 200)[None].repeat(22, 0))
    write(scale, (0, 0), "Weak", TEXT, FAINT)
    scale.paste(Image.fromarray(ramp.astype(np.uint8)), (90, 9))
    write(scale, (302, 0), "Strong", TEXT, FAINT)
    return _stack([scale, _text(legend(panels), colour=FAINT, width=width, most=12)])


def _parts(parts: Sequence[Part], answers: Sequence[str]) -> Image.Image:
    """In the order of their numbers, in which a reader looks them up."""
    is_alone = len(parts) == 1
    heading = "The evidence close up" if is_alone else "Each part close up"
    if any(part.exemplars for part in parts):
        heading += ", beside training photos like it"
    cells = []
    for part in sorted(parts, key=lambda part: part.number):
        tiles = _tiles(part, 3 * TILE // 2 if is_alone else SMALL_TILE)
        if not is_alone:
            badge(tiles, (BADGE, BADGE), part.number - 1, BADGE)
        width = INNER if is_alone else COLUMN
        cells.append(_stack([tiles, _text(dissent(part, answers), colour=WARNING, width=width)]))
    return _stack([_text(heading), _grid(cells, 1 if is_alone else N_COLUMNS)], GAP // 2)


def _tiles(part: Part, side: int) -> Image.Image:
    """A gap sets this photo's close-up apart from the exemplars."""
    row = Image.new("RGB", ((1 + N_EXEMPLARS) * (side + 2) + GAP // 2, side), "white")
    for place, tile in enumerate([part.close_up, *part.exemplars]):
        x = place * (side + 2) + (GAP // 2 if place else 0)
        row.paste(tile.resize((side, side), Image.Resampling.LANCZOS), (x, 0))
    return row


def _text(
    text: str, size: int = TEXT, colour: str = INK, width: int = INNER, most: int = 2
) -> Image.Image:
    lines = wrap(text, size, width, most)
    block = Image.new("RGB", (width, len(lines) * line_height(size)), "white")
    for place, line in enumerate(lines):
        write(block, (0, place * line_height(size)), line, size, colour)
    return block


def _stack(blocks: Sequence[Image.Image], gap: int = 0) -> Image.Image:
    tops = np.cumsum([0, *(block.height + gap for block in blocks)]).tolist()
    size = max((block.width for block in blocks), default=0), max(tops[-1] - gap, 0)
    stack = Image.new("RGB", size, "white")
    for block, top in zip(blocks, tops, strict=False):
        stack.paste(block, (0, top))
    return stack


def _grid(cells: Sequence[Image.Image], n_columns: int) -> Image.Image:
    rows = []
    for start in range(0, len(cells), n_columns):
        members = cells[start : start + n_columns]
        rows.append(Image.new("RGB", (INNER, max(cell.height for cell in members)), "white"))
        for place, cell in enumerate(members):
            rows[-1].paste(cell, (place * (COLUMN + GAP), 0))
    return _stack(rows, GAP)
