"""Lay out one prediction's picture: the answer, the maps, and a row for each part."""

from dataclasses import dataclass, field

from PIL import Image, ImageDraw

from stages.explanations.lettering import FAINT, badge, font, write
from stages.explanations.overlays import TILE
from stages.explanations.parts import colour
from stages.models.prediction import Prediction

N_EXEMPLARS, N_COLUMNS, PANELS_PER_ROW = 3, 2, 3
PANEL = (480, 440)  # The most that a photo takes.
MARGIN, GAP, HEADER, CAPTION = 32, 20, 104, 34
WIDTH = 2 * MARGIN + 3 * PANEL[0] + 2 * GAP
COLUMN = (WIDTH - 2 * MARGIN - 2 * GAP) // N_COLUMNS
TILE_STEP, ROW = TILE + 4, CAPTION + TILE + 10
RULE, WARNING = "#dfe3e8", "#b3410c"


@dataclass(frozen=True)
class Part:
    number: int  # From 1. A number has the same colour in every picture.
    say: float  # Its weight in the prediction.
    label: str  # The class that it votes for...
    vote: float  # ...and how surely.
    prototype: int | None  # Which of that class's prototypes it is nearest, if the head has any.
    close_up: Image.Image = field(repr=False)
    exemplars: list[Image.Image] = field(repr=False)  # This part in training photos of that class.


def compose(
    prediction: Prediction, panels: dict[str, Image.Image], parts: list[Part]
) -> Image.Image:
    step = CAPTION + max(panel.height for panel in panels.values()) + GAP
    top = HEADER + step * -(-len(panels) // PANELS_PER_ROW)
    n_rows = -(-len(parts) // N_COLUMNS)
    sheet = Image.new("RGB", (WIDTH, top + CAPTION + n_rows * ROW + GAP), "white")
    draw = ImageDraw.Draw(sheet)
    _header(draw, prediction)
    for place, (title, panel) in enumerate(panels.items()):
        row, column = divmod(place, PANELS_PER_ROW)
        x, y = MARGIN + column * (PANEL[0] + GAP), HEADER + row * step
        write(draw, (x, y + 4), title, font(18, bold=True), PANEL[0])
        sheet.paste(panel, (x, y + CAPTION))
    heading = "Each part's vote" if parts else "There is no evidence of anything"
    if any(part.exemplars for part in parts):
        heading += ", and the training photos that it looks like"
    write(draw, (MARGIN, top + 4), heading, font(18, bold=True), WIDTH)
    for place, part in enumerate(parts):
        row, column = divmod(place, N_COLUMNS)
        _part_row(sheet, MARGIN + column * (COLUMN + 2 * GAP), top + CAPTION + row * ROW, part)
    return sheet


def _header(draw: ImageDraw.ImageDraw, prediction: Prediction) -> None:
    width = WIDTH - 2 * MARGIN
    ranked = [
        f"{c:.0%} {name}"
        for name, c in zip(prediction.top_labels, prediction.top_confidences, strict=True)
    ]
    n_given = len(prediction.labels)
    title = ",   ".join([*ranked[:n_given], *prediction.labels[len(ranked) :]]) or "No label"
    write(draw, (MARGIN, 22), title, font(32, bold=True), width - 150)
    if prediction.unsure:
        draw.text((WIDTH - MARGIN, 28), "Unsure", WARNING, font(26, bold=True), "ra")
    facts = [f"Novelty {prediction.novelty:.2f}", *ranked[n_given : n_given + 2]]
    write(draw, (MARGIN, 66), "   ·   ".join(facts), font(17), width, FAINT)


def _part_row(sheet: Image.Image, x: int, y: int, part: Part) -> None:
    draw, top = ImageDraw.Draw(sheet), y + CAPTION
    badge(draw, (x + 13, y + 15), part.number - 1, radius=13)
    write(draw, (x + 34, y + 5), part.label, font(17, bold=True), COLUMN - 34)
    left, exemplars_at = x + TILE + 14, x + COLUMN - N_EXEMPLARS * TILE_STEP
    width = exemplars_at - left - 14
    sheet.paste(part.close_up, (x, top))
    for place, exemplar in enumerate(part.exemplars):
        sheet.paste(exemplar, (exemplars_at + place * TILE_STEP, top))
    write(draw, (left, top), f"votes {part.vote:.0%}", font(17), width)
    draw.rectangle((left, top + 26, left + width, top + 33), RULE)
    draw.rectangle((left, top + 26, left + width * part.vote, top + 33), colour(part.number - 1))
    write(draw, (left, top + 44), f"weight {part.say:.0%}", font(15), width, FAINT)
    if part.prototype:
        write(draw, (left, top + 66), f"prototype {part.prototype}", font(15), width, FAINT)
    if part.exemplars:
        write(draw, (left, top + TILE - 22), "looks like  →", font(17), width)
