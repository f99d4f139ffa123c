"""Figures with their intervals: over all photos, for each class, and for each group."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from cache.atomic import replacing, write_atomically
from cache.format import to_json
from stages.data.features import Features
from stages.data.intervals import Estimate, auroc, proportion
from stages.evaluate import plots
from stages.models import folder
from stages.models.metrics import Answers, calibration_error, error_by_chance
from stages.models.results import Results, Row
from stages.models.tasks import Task
from stages.spreadsheet import write_csv


def write_scores(
    out: Path, task: Task, classes: list[str], features: Features, ids: np.ndarray, answers: Answers
) -> Results:
    """Write the tables and plots. The caller adds its own metrics, and then saves them."""
    overall, by_class = task.metrics(answers)
    headline = next(name for name in ("top1", "exact_match") if name in overall)
    results = Results(overall | _columns(headline, proportion(answers.is_right, answers.groups)))
    results.classes = [
        {"class": name, **_class_row(answers, label)} for label, name in enumerate(classes)
    ]
    results.groups = breakdown("group", features.named_groups(ids), answers)
    for name, key in (("macro_f1", "f1"), ("auroc", "auroc")):
        values = [row[key] for row in results.classes if row["count"] and row[key] is not None]
        results |= {name: float(np.mean(values))} if values else {}
    confidence, came_true = task.decisions(answers)
    results |= {
        "ece": calibration_error(confidence, came_true),
        "ece_by_chance": error_by_chance(confidence),
    }

    write_atomically(
        out / folder.CLASSES, to_json({classes[c]: float(v) for c, v in by_class.items()})
    )
    write_table(out / folder.BY_CLASS, results.classes)
    write_table(
        out / folder.BY_GROUP, results.groups, ["group", "count", *_columns("accuracy", None)]
    )
    for name, figure in {
        "confusion": plots.confusion(answers, classes),
        **plots.class_curves(answers, classes, [row["auroc"] for row in results.classes]),
        "reliability": plots.reliability(confidence, came_true),
    }.items():
        plots.save(figure, out / folder.PLOTS / name, as_svg=name != "confusion")
    return results


def breakdown(heading: str, keys: Sequence[Any], answers: Answers) -> list[Row]:
    """The accuracy among the photos of each key. Those whose key is None are left out."""
    members: dict[Any, list[int]] = {}
    for row, key in enumerate(keys):
        members.setdefault(key, []).append(row)
    is_right = answers.is_right

    def accuracy(rows: Int[np.ndarray, " row"]) -> Row:
        groups = np.unique(answers.groups[rows], return_inverse=True)[1]
        return {"count": len(rows), **_columns("accuracy", proportion(is_right[rows], groups))}

    return [
        {heading: key, **accuracy(np.array(members[key]))}
        for key in sorted(members.keys() - {None})
    ]


def write_table(path: Path, rows: list[Row], headings: Sequence[str] = ()) -> None:
    with replacing(path) as partial:
        write_csv(partial, rows, headings)


def save_metrics(out: Path, results: Results) -> Results:
    results |= {name: round(float(value), 3) for name, value in results.items()}
    write_atomically(out / folder.METRICS, to_json(results))
    return results


def _class_row(answers: Answers, label: int) -> Row:
    given, true, groups = answers.chosen[:, label], answers.truth[:, label], answers.groups

    def agreement(among: np.ndarray) -> Estimate | None:
        return proportion((given == true)[among], groups[among])

    # F1 rises with Jaccard's index, which is a proportion and so has an interval.
    jaccard = agreement(given | true)
    estimates = {
        "precision": agreement(given),
        "recall": agreement(true),
        "specificity": agreement(~true),
        "f1": jaccard and Estimate(*(2 * share / (1 + share) for share in jaccard)),
        "auroc": auroc(answers.probabilities[:, label], true, groups),
    }
    row: Row = {"count": int(true.sum())}
    for name, estimate in estimates.items():
        row |= _columns(name, estimate)
    return row


def _columns(name: str, estimate: Estimate | None) -> Row:
    values = [round(100 * share, 3) for share in estimate] if estimate else [None] * 3
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
