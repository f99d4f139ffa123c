"""A report's figures and tables, as plain records. A class is its place in the model's list."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from stages.explain.analysis import Analysis
from stages.explain.answers import Answer
from stages.models import metrics
from stages.models.model import Model

HEADLINE = (
    "mean_class_accuracy",
    "mean_ap",
    "pointing",
    "clean_with_evidence",
    "ece",
    "ece_by_chance",
    "unsure",
)

Json = dict[str, Any]


def contents(model: Model, analysis: Analysis, dataset: str) -> Json:
    recipe, answers, index = model.head.recipe, analysis.answers, analysis.index
    confidence = np.array([answer.prediction.confidence for answer in answers])
    is_true = np.array([a.prediction.label in _names(model, a.labels) for a in answers])
    bins = (values.tolist() for values in metrics.reliability(confidence, is_true))
    pairs = Counter(pair for a in answers for pair in product(a.missed, a.wrongly_named))
    classes = _classes(model.card.classes, answers)
    return {
        "checksum": model.checksum,
        "dataset": dataset,
        "head": f"{recipe.head} ({recipe.name})",
        "backbone": f"{model.card.encoding.backbone} at {model.card.encoding.size} px",
        "explains": model.head.explains,
        "evidence": getattr(recipe, "evidence", None),
        "clean_class": getattr(recipe, "clean_class", None),
        "split": analysis.split,
        "n_images": len(answers),
        "top1": 100 * float(np.mean([answer.is_right for answer in answers])),
        **{name: analysis.metrics.get(name) for name in HEADLINE},
        "pruning": None
        if index is None or analysis.pruned_top1 is None
        else {
            "n_kept": int(index.kept.sum()),
            "n_prototypes": len(index.kept),
            "top1": analysis.pruned_top1,
        },
        "classes": [
            record | {"figures": row}
            for record, row in zip(classes, analysis.by_class, strict=True)
        ],
        "groups": sorted(analysis.by_group, key=lambda row: row["accuracy"]),
        "thresholds": [each.sentences() for each in model.thresholds],
        "caveat": model.card.calibration_caveat,
        "worst_first": sorted(range(len(classes)), key=lambda label: _standing(classes[label])),
        "pairs": [(*pair, count) for pair, count in pairs.most_common()],
        "reliability": list(zip(*bins, strict=True)),
        "parts": [],  # Unless there is a gallery.
    }


def spread[Item](items: Sequence[Item], most: int) -> list[Item]:
    """Some, evenly from the first to the last."""
    return [items[at] for at in np.linspace(0, len(items) - 1, min(most, len(items)), dtype=int)]


def _names(model: Model, labels: list[int]) -> list[str]:
    return [model.card.classes[label] for label in labels]


def _classes(names: list[str], answers: Sequence[Answer]) -> list[Json]:
    counts = {
        "n_images": Counter(label for answer in answers for label in answer.labels),
        "n_missed": Counter(label for answer in answers for label in answer.missed),
        "n_wrongly_named": Counter(label for answer in answers for label in answer.wrongly_named),
    }
    return [
        {"name": name} | {key: count[label] for key, count in counts.items()}
        for label, name in enumerate(names)
    ]


def _standing(record: Json) -> tuple[bool, float, int]:
    """Lowest for the class that is missed most often. Those without test photos come last."""
    share_missed = record["n_missed"] / max(1, record["n_images"])
    return not record["n_images"], -share_missed, -record["n_wrongly_named"]
