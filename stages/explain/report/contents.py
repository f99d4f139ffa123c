"""What a report says, as plain records. A class is its place in the model's list."""

from collections import Counter
from typing import Any

import numpy as np

from stages.explain.analysis import Analysis
from stages.explanations.exemplars import NONE, Index, sheet_name
from stages.explanations.photos import PhotoLoader
from stages.models import metrics
from stages.models.model import Model

HEADLINE = ("mean_class_accuracy", "mean_ap", "pointing", "ece", "unsure")
N_PAIRS, N_ACROSS = 12, 10

Json = dict[str, Any]


def contents(model: Model, analysis: Analysis, loader: PhotoLoader, dataset: str) -> Json:
    recipe, index, table = model.head.recipe, analysis.index, analysis.predictions
    ids, confidence, correct = (table[name].to_numpy() for name in ("id", "confidence", "correct"))
    labels, answers = analysis.labels[ids], analysis.answers
    counts = Counter(analysis.label_sets[ids].ravel().tolist())
    classes = [
        {"name": name, "accuracy": analysis.by_class.get(name), "n_images": counts[label]}
        | (_exemplars(index, label, loader) if index else {})
        for label, name in enumerate(model.card.classes)
    ]
    mistaken = ~correct & (labels < len(classes)) & (labels != answers)
    confusions = Counter(zip(labels[mistaken].tolist(), answers[mistaken].tolist(), strict=True))
    bins = (values.tolist() for values in metrics.reliability(confidence, correct))
    return {
        "checksum": model.checksum,
        "dataset": dataset,
        "head": f"{recipe.head} ({recipe.name})",
        "backbone": f"{model.card.encoding.backbone} at {model.card.encoding.size} px",
        "split": analysis.split,
        "n_images": len(labels),
        "top1": 100 * correct.mean(),
        **{name: analysis.metrics.get(name) for name in HEADLINE},
        "pruning": _pruning(index, analysis.pruned_top1),
        "classes": classes,
        "parts": _across_classes(index, model.head.n_parts, loader) if index else [],
        "pairs": [(*pair, count) for pair, count in confusions.most_common(N_PAIRS)],
        "reliability": list(zip(*bins, strict=True)),
    }


def _pruning(index: Index | None, top1: float | None) -> Json | None:
    if index is None or top1 is None:
        return None
    return {"n_kept": int(index.kept.sum()), "n_prototypes": len(index.kept), "top1": top1}


def _exemplars(index: Index, label: int, loader: PhotoLoader) -> Json:
    """Every exemplar of each prototype that is kept, and the best of each part."""
    rows = index.rows(label)
    owners = index.prototypes[rows]
    of_parts = rows[owners == NONE]
    best = of_parts[np.unique(index.parts[of_parts], return_index=True)[1]]
    return {
        "prototypes": [
            (prototype + 1, [_tile(index, row, loader) for row in rows[owners == prototype]])
            for prototype in np.unique(owners[owners != NONE]).tolist()
        ],
        "parts": [_tile(index, row, loader) for row in best],
    }


def _across_classes(index: Index, n_parts: int, loader: PhotoLoader) -> list[list[Json]]:
    """Each part's best exemplar in classes spread over the list."""
    strips = []
    for part in range(n_parts):
        rows = np.flatnonzero((index.prototypes == NONE) & (index.parts == part))
        best = rows[np.unique(index.labels[rows], return_index=True)[1]]
        spread = np.linspace(0, len(best) - 1, min(N_ACROSS, len(best))).astype(int)
        strips.append([_tile(index, row, loader) for row in best[spread]])
    return strips


def _tile(index: Index, row: int, loader: PhotoLoader) -> Json:
    label = int(index.labels[row])
    rows = index.rows(label)
    return {
        "sheet": sheet_name(label),
        "offset": round(100 * float(row - rows[0]) / max(len(rows) - 1, 1), 4),  # As CSS wants it.
        "label": label,
        "part": int(index.parts[row]),
        "path": loader.path(index.ids[row]),
    }
