"""The confusion matrix and the training curves, as PNG files."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stages.explanations import fonts
from stages.models.prediction import Prediction

MAX_NAMED, MAX_NUMBERED, MAX_CELLS = 60, 15, 1000
NAME_LENGTH = 28


def confusion_plot(
    found: Sequence[Prediction], truths: Sequence[list[str]], classes: list[str]
) -> bytes:
    """Rows are true classes, shaded by their share. Past 1,000 classes, neighbours share a cell.

    With several labels, each that was missed counts against each that was wrongly given.
    """
    n, place = len(classes), {name: number for number, name in enumerate(classes)}
    pairs = [
        (place[label], place[answer])
        for row, truth in zip(found, truths, strict=True)
        for label in place.keys() & truth
        for answer in ([label] if label in row.labels else set(row.labels) - set(truth))
    ]
    labels, answers = np.array(pairs).reshape(-1, 2).T
    counts = np.histogram2d(labels, answers, min(n, MAX_CELLS), [[0, n], [0, n]])[0]
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
    side = min(11, 5 + n / 8)
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(
        shares, cmap="Blues", vmin=0, vmax=100, extent=(-0.5, n - 0.5, n - 0.5, -0.5)
    )
    figure.colorbar(image, label="% of the true class", shrink=0.7)
    axes.set(xlabel="Predicted", ylabel="True")
    if n <= MAX_NAMED:
        names = [name[:NAME_LENGTH] for name in classes]
        style: dict[str, Any] = {
            "fontfamily": fonts.families("".join(names)),
            "fontsize": 9 if n <= MAX_NUMBERED else 7,
            "parse_math": False,
        }
        axes.set_xticks(range(n), names, rotation=90, **style)
        axes.set_yticks(range(n), names, **style)
    if n <= MAX_NUMBERED:
        for row, column in zip(*counts.nonzero(), strict=True):
            ink = "white" if shares[row, column] > 50 else "black"
            axes.text(
                column, row, f"{counts[row, column]:.0f}", ha="center", va="center", color=ink
            )
    return _png(figure)


def curves_plot(curves: Path) -> bytes:
    table = np.atleast_1d(np.genfromtxt(curves, delimiter=",", names=True))
    terms = list(table.dtype.names or ())[1:]
    n_columns = min(4, len(terms))
    n_rows = -(-len(terms) // n_columns)
    figure = Figure((3 * n_columns, 2.4 * n_rows), layout="constrained")
    for place, term in enumerate(terms, 1):
        axes = figure.add_subplot(n_rows, n_columns, place, title=term, xlabel="epoch")
        axes.plot(table["epoch"], table[term], marker="." if len(table) < 20 else None)
    return _png(figure)


def _png(figure: Figure) -> bytes:
    png = io.BytesIO()
    with fonts.quietly():
        figure.savefig(png, format="png", dpi=110)
    return png.getvalue()
