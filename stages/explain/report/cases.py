"""The photos that a report shows one by one, and their pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stages.evaluate.predictions import TOP_K, verdicts
from stages.explain.album import Album
from stages.explain.explanation import Explainer
from stages.explain.overlays import save_jpeg
from stages.explain.prediction import predictions
from stages.explain.report.contents import Record
from stages.explain.survey import Survey
from stages.fit_head.corpus import Corpus

N_EXAMPLES, N_MISTAKES, N_SUSPECTS = 6, 18, 24
THUMBNAIL = (420, 340)


def cases(
    explain: Explainer, corpus: Corpus, survey: Survey, album: Album, folder: Path
) -> dict[str, list[Record]]:
    """Typical right answers, the most confident wrong ones, and doubtful training labels."""
    found = survey.found
    by_confidence = np.argsort(-found.probabilities[:, 0], kind="stable")
    ids, answers = found.ids[by_confidence], found.top[by_confidence, 0]
    is_right = answers == survey.labels[ids]
    answer_to = dict(zip(ids.tolist(), answers.tolist(), strict=True))
    groups: dict[str, Sequence[tuple[int, int]]] = {
        "examples": [(id, answer_to[id]) for id in _typical(ids[is_right], survey.labels)],
        "mistakes": [(id, answer_to[id]) for id in ids[~is_right][:N_MISTAKES].tolist()],
        "suspects": survey.suspects[:N_SUSPECTS],
    }
    shown = np.array([id for group in groups.values() for id, _ in group], int)
    drawn = _draw(explain, corpus, album, shown, folder)
    return {
        name: [drawn[id] | {"label": int(survey.labels[id]), "answer": of} for id, of in group]
        for name, group in groups.items()
    }


def _typical(ids: np.ndarray, labels: np.ndarray) -> list[int]:
    """Of images in order of confidence, the median one of classes spread over the list."""
    present = np.unique(labels[ids])
    spread = present[np.linspace(0, len(present) - 1, min(N_EXAMPLES, len(present))).astype(int)]
    members = (ids[labels[ids] == label] for label in spread)
    return [int(of_class[len(of_class) // 2]) for of_class in members]


def _draw(
    explain: Explainer, corpus: Corpus, album: Album, shown: np.ndarray, folder: Path
) -> dict[int, Record]:
    model, drawn = explain.model, {}
    for ids, _, verdict in verdicts(model, corpus, shown):
        answers = predictions(verdict, list(map(album.path, ids)), model.card.classes, TOP_K)
        for row, (id, answer, scene) in enumerate(
            zip(ids.tolist(), answers, album.scenes(ids), strict=True)
        ):
            size = scene.fitted(THUMBNAIL)
            pictures = {"photo": scene.plain(size)}
            if model.head.explains:
                explanation = explain(answer, scene, verdict.reading, row)
                pictures |= {"parts": explanation.part_map(size), "why": explanation.picture()}
            for kind, picture in pictures.items():
                save_jpeg(picture, folder / f"{kind}-{id}.jpg")
            drawn[id] = {"id": id, "path": answer.path, "confidence": 100 * answer.confidence}
    return drawn
