"""What a report says, as plain records. A class is its place in the model's list."""

from collections import Counter
from typing import Any

import numpy as np

from stages.evaluate import scores
from stages.explain.album import Album
from stages.explain.exemplars import NONE, Index, sheet_name
from stages.explain.survey import Survey
from stages.fit_head.model import Model

N_PAIRS, N_ACROSS = 12, 10

Record = dict[str, Any]


def contents(model: Model, survey: Survey, album: Album, dataset: str) -> Record:
    found, recipe, index = survey.found, model.head.recipe, survey.index
    labels, answers, confidence = (
        survey.labels[found.ids],
        found.top[:, 0],
        found.probabilities[:, 0],
    )
    correct = answers == labels
    accuracy, counts = scores.per_class_accuracy(labels, correct), Counter(labels.tolist())
    classes = [
        {"name": name, "accuracy": accuracy.get(label), "n_images": counts[label]}
        | (_exemplars(index, label, album) if index else {})
        for label, name in enumerate(model.card.classes)
    ]
    confusions = Counter(zip(labels[~correct].tolist(), answers[~correct].tolist(), strict=True))
    bins = (values.tolist() for values in scores.reliability(confidence, correct))
    return {
        "checksum": model.checksum,
        "dataset": dataset,
        "head": f"{recipe.head} ({recipe.name})",
        "backbone": f"{model.card.encoding.backbone} at {model.card.encoding.size} px",
        "split": survey.split,
        "n_images": len(labels),
        "top1": 100 * correct.mean(),
        "mean_class_accuracy": np.mean(list(accuracy.values())),
        "ece": scores.calibration_error(confidence, correct),
        "unsure": 100 * found.unsure.mean(),
        "pruning": _pruning(index, survey.pruned_top1),
        "classes": classes,
        "parts": _across_classes(index, recipe.parts, album) if index else [],
        "pairs": [(*pair, count) for pair, count in confusions.most_common(N_PAIRS)],
        "reliability": list(zip(*bins, strict=True)),
    }


def _pruning(index: Index | None, top1: float | None) -> Record | None:
    if index is None or top1 is None:
        return None
    return {"n_kept": int(index.kept.sum()), "n_prototypes": len(index.kept), "top1": top1}


def _exemplars(index: Index, label: int, album: Album) -> Record:
    """Every exemplar of each prototype that is kept, and the best of each part."""
    rows = index.rows(label)
    owners = index.prototypes[rows]
    of_parts = rows[owners == NONE]
    best = of_parts[np.unique(index.parts[of_parts], return_index=True)[1]]
    return {
        "prototypes": [
            (prototype + 1, [_tile(index, row, album) for row in rows[owners == prototype]])
            for prototype in np.unique(owners[owners != NONE]).tolist()
        ],
        "parts": [_tile(index, row, album) for row in best],
    }


def _across_classes(index: Index, n_parts: int, album: Album) -> list[list[Record]]:
    """Each part's best exemplar in classes spread over the list."""
    strips = []
    for part in range(n_parts):
        rows = np.flatnonzero((index.prototypes == NONE) & (index.parts == part))
        best = rows[np.unique(index.labels[rows], return_index=True)[1]]
        spread = np.linspace(0, len(best) - 1, min(N_ACROSS, len(best))).astype(int)
        strips.append([_tile(index, row, album) for row in best[spread]])
    return strips


def _tile(index: Index, row: int, album: Album) -> Record:
    label = int(index.labels[row])
    rows = index.rows(label)
    return {
        "sheet": sheet_name(label),
        "offset": round(100 * float(row - rows[0]) / max(len(rows) - 1, 1), 4),  # As CSS wants it.
        "label": label,
        "part": int(index.parts[row]),
        "path": album.path(index.ids[row]),
    }
