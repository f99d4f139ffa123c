"""Lay out one prediction's picture. It is narrow, and its letters large, to read on a phone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import NamedTuple

import numpy as np
from PIL import Image

from stages.explanations.lettering import FAINT, INK, WARNING, badge, line_height, wrap, write
from stages.explanations.overlays import TILE, heat_colours
from stages.explanations.parts import colour
from stages.explanations.reading import Reading, isolated

N_EXEMPLARS, N_COLUMNS = 3, 2
WIDTH, MARGIN, GAP = 900, 24, 20
INNER = WIDTH - 2 * MARGIN
COLUMN = (INNER - GAP) // N_COLUMNS
PANEL = (COLUMN, 480)  # The most that a photo takes.
WIDE_PANEL, WIDE_FROM = (INNER, COLUMN), 2  # For a photo this many times as wide as it is tall.
TITLE, TEXT = 44, 28  # On a phone 390 points wide, text is 12 points.
SMALL_TILE, BADGE = 98, 18
N_CONTRASTED, BAR = 2, 10
MIN_SAY = 0.05  # In log odds. Less is within the noise of an edit.


@dataclass(frozen=True)
class Part:
    number: int  # From 1. A number has the same colour in every picture.
    say: float  # How far the answer's log odds fall when it is hidden. Below 0, it speaks against.
    label: str  # The class that it votes for...
    vote: float  # ...and how surely.
    prototype: int | None  # Which of that class's prototypes it is nearest, if the head has any.
    close_up: Image.Image = field(repr=False)
    exemplars: list[Image.Image] = field(repr=False)  # This part in training photos of that class.


@dataclass(frozen=True)
class Contrast:
    """Why the answer, and not a rival."""

    label: str
    rival: str
    part: Part  # The one whose hiding does most for the rival...
    lead: float  # ...and how much, in log odds.
    exemplars: list[Image.Image] = field(
        repr=False
    )  # That part in training photos of the answer...
    rival_exemplars: list[Image.Image] = field(repr=False)  # ...and of the rival.


class Panel(NamedTuple):
    title: str
    image: Image.Image
    legend: str = ""


def legend(panels: Sequence[Panel]) -> str:
    return " ".join(dict.fromkeys(panel.legend for panel in reversed(panels) if panel.legend))


def dissent(part: Part, answers: Sequence[str]) -> str:
    """Nearly every part votes for the answer. Only the exceptions are worth words."""
    return "" if part.label in answers else f"Suggests {isolated(part.label)}"


def any_is_missed(parts: Sequence[Part]) -> bool:
    """Whether hiding some part lowers the answer. None does where the others stand in for it."""
    return any(part.say >= MIN_SAY for part in parts)


def support_shares(parts: Sequence[Part]) -> list[float]:
    """Each part's share of all the support that was measured."""
    if not any_is_missed(parts):
        return [0.0] * len(parts)
    total = sum(max(0, part.say) for part in parts)
    return [max(0, part.say) / total for part in parts]


def compose(
    source: str,
    reading: Reading,
    truth: tuple[str, bool] | None,
    panels: Sequence[Panel],
    parts: Sequence[Part],
    answers: Sequence[str],
    contrast: Contrast | None,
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
    if contrast and contrast.exemplars and contrast.rival_exemplars:
        blocks.append(_contrast(contrast, is_alone=len(parts) == 1))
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
    scale.paste(Image.fromarray(ramp), (90, 9))
    write(scale, (302, 0), "Strong", TEXT, FAINT)
    return _stack([scale, _text(legend(panels), colour=FAINT, width=width, most=12)])


def _contrast(contrast: Contrast, is_alone: bool) -> Image.Image:
    side = (INNER - 2 * GAP) // (1 + 2 * N_CONTRASTED) - 2
    reason = (
        "The evidence, beside both" if is_alone else f"Most of all, part {contrast.part.number}"
    )
    row, x = Image.new("RGB", (INNER, side + line_height(TEXT)), "white"), 0
    for caption, tiles in (
        ("This photo", [contrast.part.close_up]),
        (isolated(contrast.label), contrast.exemplars),
        (isolated(contrast.rival), contrast.rival_exemplars),
    ):
        width = (side + 2) * (N_CONTRASTED if x else 1)
        row.paste(
            _stack([_tiles(tiles, side), _text(caption, colour=FAINT, width=width, most=1)]), (x, 0)
        )
        x += width + GAP
    return _stack([_text(f"Why not {isolated(contrast.rival)}? {reason}."), row], GAP // 2)


def _parts(parts: Sequence[Part], answers: Sequence[str]) -> Image.Image:
    is_alone = len(parts) == 1
    heading = "The evidence close up" if is_alone else "Each part with its share of the support"
    if any(part.exemplars for part in parts):
        heading += ", beside training photos like it"
    side, width = (3 * TILE // 2, INNER) if is_alone else (SMALL_TILE, COLUMN)
    cells = []
    for part, share in zip(parts, support_shares(parts), strict=True):
        tiles = Image.new("RGB", (width, side), "white")
        tiles.paste(_tiles([part.close_up], side))
        tiles.paste(_tiles(part.exemplars, side), (side + GAP // 2, 0))
        lines = [tiles]
        if not is_alone:
            badge(tiles, (BADGE, BADGE), part.number - 1, BADGE)
            lines.append(_bar(share, colour(part.number - 1)))
        cells.append(_stack([*lines, _text(dissent(part, answers), colour=WARNING, width=width)]))
    return _stack([_text(heading), _grid(cells, 1 if is_alone else N_COLUMNS)], GAP // 2)


def _bar(share: float, fill: str) -> Image.Image:
    bar, start = _text(f"{share:.0%}", width=COLUMN), SMALL_TILE - GAP
    top = (bar.height - BAR) // 2
    bar.paste(fill, (start, top, start + round(share * (COLUMN - start)), top + BAR))
    return bar


def _tiles(tiles: Sequence[Image.Image], side: int) -> Image.Image:
    row = Image.new("RGB", (len(tiles) * (side + 2), side), "white")
    for place, tile in enumerate(tiles):
        row.paste(tile.resize((side, side), Image.Resampling.LANCZOS), (place * (side + 2), 0))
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
    for members in batched(cells, n_columns):
        rows.append(Image.new("RGB", (INNER, max(cell.height for cell in members)), "white"))
        for place, cell in enumerate(members):
            rows[-1].paste(cell, (place * (COLUMN + GAP), 0))
    return _stack(rows, GAP)
