"""Plots of a model's results and of its training."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cache.atomic import write_atomically
from stages.explanations import fonts
from stages.models import metrics
from stages.models.metrics import Answers

MAX_NAMED, MAX_NUMBERED, MAX_CELLS = 60, 15, 1000
MAX_CURVES = 10
NAME_LENGTH = 28
PERCENT = (-2, 102)


def confusion(answers: Answers, classes: list[str]) -> Figure:
    """Rows are true classes, shaded by their share. Past 1,000 classes, neighbours share a cell.

    With several labels, each that was missed counts against each that was wrongly given.
    """
    n = len(classes)
    pairs = [
        (label, answer)
        for given, true in zip(answers.chosen, answers.truth, strict=True)
        for label in np.flatnonzero(true)
        for answer in ([label] if given[label] else np.flatnonzero(given & ~true))
    ]
    rows, columns = np.array(pairs).reshape(-1, 2).T
    counts = np.histogram2d(rows, columns, min(n, MAX_CELLS), [[0, n], [0, n]])[0]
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
        for row, column in np.argwhere(counts).tolist():
            ink = "white" if shares[row, column] > 50 else "black"
            axes.text(
                column, row, f"{counts[row, column]:.0f}", ha="center", va="center", color=ink
            )
    return figure


def class_curves(
    answers: Answers, classes: list[str], aurocs: Sequence[float | None]
) -> dict[str, Figure]:
    """Each class against the rest. Of many classes, those with the lowest AUROC."""
    ranked = sorted((area, label) for label, area in enumerate(aurocs) if area is not None)
    title = f"The {MAX_CURVES} hardest of {len(ranked):,} classes" * (len(ranked) > MAX_CURVES)
    roc = _square("False positive rate, %", "Recall, %", title, has_diagonal=True)
    precision = _square("Recall, %", "Precision, %", title, has_diagonal=False)
    names: dict[Axes, list[str]] = {roc: [], precision: []}
    for area, label in ranked[:MAX_CURVES]:
        scores, truth = answers.probabilities[:, label], answers.truth[:, label]
        _, hits, false_alarms = metrics.operating_points(scores, truth)
        recall = 100 * np.append(0, hits) / hits[-1]
        roc.plot(100 * np.append(0, false_alarms) / false_alarms[-1], recall)
        shares = 100 * hits / (hits + false_alarms)
        precision.plot(recall, np.append(shares[0], shares), drawstyle="steps-pre")
        name = classes[label][:NAME_LENGTH]
        names[roc].append(f"{name} (AUROC {area:.1f})")
        names[precision].append(f"{name} (AP {metrics.average_precision(scores, truth):.1f})")
    for axes, texts in names.items():
        if texts:
            font = {"family": fonts.families("".join(texts)), "size": 8}
            legend = axes.legend(
                axes.lines[-len(texts) :],
                [f" {text}" for text in texts],
                prop=font,
                loc="lower right" if axes is roc else "lower left",
            )
            for text in legend.get_texts():
                text.set_parse_math(False)
    return {"roc": _figure_of(roc), "precision-recall": _figure_of(precision)}


def reliability(
    confidence: Float[np.ndarray, " item"], came_true: Bool[np.ndarray, " item"]
) -> Figure:
    counts, confidences, accuracies = metrics.reliability(confidence, came_true)
    axes = _square("Confidence, %", "Right, %", "Larger dots hold more photos", has_diagonal=True)
    axes.scatter(
        confidences, accuracies, 10 + 300 * counts / counts.max(), alpha=0.7, clip_on=False
    )
    return _figure_of(axes)


def training_curves(curves: Path) -> Figure:
    table = np.atleast_1d(np.genfromtxt(curves, delimiter=",", names=True))
    terms = list(table.dtype.names or ())[1:]
    n_columns = min(4, len(terms))
    n_rows = -(-len(terms) // n_columns)
    figure = Figure((3 * n_columns, 2.4 * n_rows))  # A layout engine would draw it all twice.
    for place, term in enumerate(terms):
        row, column = divmod(place, n_columns)
        corner = (column + 0.22) / n_columns, 1 - (row + 0.79) / n_rows
        box = (*corner, 0.73 / n_columns, 0.65 / n_rows)
        axes = figure.add_axes(box, title=term, xlabel="epoch")
        axes.plot(table["epoch"], table[term], marker="." if len(table) < 20 else None)
    return figure


def save(figure: Figure, stem: Path, as_svg: bool = False) -> None:
    """As PNG, and perhaps as SVG too. The same figure gives the same bytes."""
    for kind in ("png", "svg")[: 1 + as_svg]:
        file = io.BytesIO()
        with fonts.quietly(), rc_context({"svg.hashsalt": "pipeline"}):
            figure.savefig(
                file, format=kind, dpi=110, metadata={"Date": None} if kind == "svg" else None
            )
        write_atomically(stem.with_suffix(f".{kind}"), file.getvalue())


def _square(across: str, up: str, title: str, has_diagonal: bool) -> Axes:
    axes = Figure((5, 5)).add_axes((0.13, 0.11, 0.82, 0.82))
    axes.set(xlabel=across, ylabel=up, xlim=PERCENT, ylim=PERCENT, title=title)
    if has_diagonal:
        axes.plot([0, 100], [0, 100], "--", color="grey", linewidth=1)
    return axes


def _figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure
