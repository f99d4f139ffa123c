"""The photos that a report shows one by one, and their pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stages.data.features import Features
from stages.explain.analysis import Analysis
from stages.explain.report.contents import Json
from stages.explanations.explanation import Explainer
from stages.explanations.overlays import save_jpeg
from stages.explanations.photos import PhotoLoader
from stages.models.prediction import TOP_K

N_EXAMPLES, N_MISTAKES, N_SUSPECTS = 6, 18, 24
THUMBNAIL = (420, 340)


def cases(
    explain: Explainer, features: Features, analysis: Analysis, loader: PhotoLoader, folder: Path
) -> dict[str, list[Json]]:
    """Typical right answers, the most confident wrong ones, and doubtful training labels."""
    table = analysis.predictions
    by_confidence = np.argsort(-table["confidence"].to_numpy(), kind="stable")
    ids, is_right = (table[name].to_numpy()[by_confidence] for name in ("id", "correct"))
    answers = analysis.answers[by_confidence]
    answer_to = dict(zip(ids.tolist(), answers.tolist(), strict=True))
    groups: dict[str, Sequence[tuple[int, int]]] = {
        "examples": [(id, answer_to[id]) for id in _typical(ids[is_right], analysis.labels)],
        "mistakes": [(id, answer_to[id]) for id in ids[~is_right][:N_MISTAKES].tolist()],
        "suspects": analysis.suspects[:N_SUSPECTS],
    }
    shown = np.array([id for group in groups.values() for id, _ in group], int)
    drawn = _draw(explain, features, loader, shown, folder)
    given = features.images["label"]
    return {
        name: [
            drawn[id]
            | {
                "labels": [n for n in analysis.label_sets[id].tolist() if n >= 0],
                "given": given[id].as_py(),
                "answer": answer,
            }
            for id, answer in group
        ]
        for name, group in groups.items()
    }


def _typical(ids: np.ndarray, labels: np.ndarray) -> list[int]:
    """Of images in order of confidence, the median one of classes spread over the list."""
    present = np.unique(labels[ids])
    spread = present[np.linspace(0, len(present) - 1, min(N_EXAMPLES, len(present))).astype(int)]
    members = (ids[labels[ids] == label] for label in spread)
    return [int(of_class[len(of_class) // 2]) for of_class in members]


def _draw(
    explain: Explainer, features: Features, loader: PhotoLoader, shown: np.ndarray, folder: Path
) -> dict[int, Json]:
    model, drawn = explain.model, {}
    for ids, _, inference in model.infer(features, shown):
        answers = model.predictions(inference, list(map(loader.path, ids)), TOP_K)
        for row, (id, answer, framed) in enumerate(
            zip(ids.tolist(), answers, loader.framed_photos(ids), strict=True)
        ):
            size = framed.fitted(THUMBNAIL)
            pictures = {"photo": framed.plain(size)}
            if model.head.explains:
                explanation = explain(answer, framed, inference, row)
                pictures |= {"parts": explanation.part_map(size), "why": explanation.picture()}
            for kind, picture in pictures.items():
                save_jpeg(picture, folder / f"{kind}-{id}.jpg")
            drawn[id] = {
                "id": id,
                "path": answer.path,
                "confidence": 100 * answer.confidence,
                "found": ";".join(sorted(answer.labels)),
            }
    return drawn
