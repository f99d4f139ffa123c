"""The photos that a report lists one by one. All are listed, and as many drawn as have room."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict
from itertools import chain, zip_longest

import numpy as np
import torch

from stages.console import progress
from stages.data.features import Features
from stages.devices import single_core_threads
from stages.explain.analysis import Analysis
from stages.explain.answers import Answer
from stages.explain.report.contents import Json, spread
from stages.explain.report.pictures import Pictures
from stages.explanations.explanation import Explainer, Explanation
from stages.explanations.figure import dissent, legend, support_shares
from stages.explanations.overlays import FramedPhoto
from stages.explanations.photos import PhotoLoader
from stages.explanations.reading import CLOSE_CALL, Reading

N_EXAMPLES, N_AT_FIRST = 6, 12  # The second is how many of a list the page shows until asked.
PANEL, THUMBNAIL, CLOSE_UP = (400, 340), (180, 150), 96
MOST_EXPLAINED, EXPLAINED_BYTES, THUMBNAIL_BYTES = 208, 9_000_000, 12_000_000
MOST_BYTES = 30_000_000  # Of all pictures. With many classes, their exemplars take most of it.
BATCH = 16
MOST_MEASURED = 3 * BATCH  # Each costs up to nine passes of the backbone.


def cases(
    explain: Explainer,
    features: Features,
    analysis: Analysis,
    loader: PhotoLoader,
    pictures: Pictures,
) -> Json:
    """`lists` has the ids in each list, and `cases` a record for each id."""
    answers = sorted(analysis.answers, key=lambda answer: -answer.prediction.confidence)
    readings = {
        answer.id: Reading.of(answer.prediction, explain.model)
        for answer in (*answers, *analysis.suspects)
    }
    lists = {
        "mistakes": [answer for answer in answers if not answer.is_right],
        "doubts": [answer for answer in answers[::-1] if readings[answer.id].cautions],
        "suspects": analysis.suspects,
        "examples": _typical([answer for answer in answers if answer.is_right]),
    }
    first_seen = (each[:N_AT_FIRST] for each in lists.values())
    by_need = chain(*first_seen, _in_turns(lists["mistakes"]), *lists.values())
    queue = list({answer.id: answer for answer in by_need}.values())
    drawn = dict(_draw(queue, explain, features, loader, pictures))
    places = {name: label for label, name in enumerate(explain.model.card.classes)}
    records = {a.id: _record(a, readings[a.id], places) | drawn.get(a.id, {}) for a in queue}
    for suspect in analysis.suspects:  # Here it is the label that is in question.
        records[suspect.id]["outcome"] = "Doubted"
    n_close = sum(CLOSE_CALL in readings[answer.id].cautions for answer in answers)
    return {
        "close_calls": 100 * n_close / len(answers),
        "lists": {name: [answer.id for answer in each] for name, each in lists.items()},
        "cases": {str(id): record for id, record in records.items()},
    }


def _record(answer: Answer, reading: Reading, places: dict[str, int]) -> Json:
    """`compared` is the best class, and the one that it should have been, or else nearly was."""
    best, *rivals = (places[name] for name in answer.prediction.top_labels)
    return {
        "path": answer.prediction.path,
        "labels": answer.labels,
        "named": answer.named,
        "outcome": "Right" if answer.is_right else "Wrong",
        "confidence": round(answer.prediction.confidence, 4),
        "compared": list(dict.fromkeys([best, *answer.missed, *answer.named, *rivals]))[:2],
        **asdict(reading),
    }


def _by_label(answers: Sequence[Answer]) -> list[list[Answer]]:
    groups = defaultdict(list)
    for answer in answers:
        groups[min(answer.labels, default=-1)].append(answer)
    return [groups[label] for label in sorted(groups)]


def _typical(answers: Sequence[Answer]) -> list[Answer]:
    """Of answers in order of confidence, the median one of classes spread over the list."""
    return [group[len(group) // 2] for group in spread(_by_label(answers), N_EXAMPLES)]


def _in_turns(answers: Sequence[Answer]) -> Iterator[Answer]:
    """One of each class before a second of any, so that no class is left without pictures."""
    return filter(None, chain(*zip_longest(*_by_label(answers))))


def _draw(
    queue: Sequence[Answer],
    explain: Explainer,
    features: Features,
    loader: PhotoLoader,
    pictures: Pictures,
) -> Iterator[tuple[int, Json]]:
    """Explanations while their room lasts, then small photos while theirs does."""
    before, cores = pictures.n_bytes, single_core_threads(torch.get_num_threads())
    with progress("Drawing", len(queue), "photos") as advance, cores:
        for start in range(0, len(queue), BATCH):
            batch = {answer.id: answer for answer in queue[start : start + BATCH]}
            spent, drawn = pictures.n_bytes - before, dict[int, Future[Json]]()
            is_explained = start < MOST_EXPLAINED and spent < EXPLAINED_BYTES
            if is_explained and explain.model.head.explains:
                for id, why in _explanations(
                    batch, explain, features, loader, start < MOST_MEASURED
                ):
                    drawn[id] = cores.submit(
                        _explained, id, why, explain.measures_heatmaps, pictures
                    )
            elif is_explained or spent < min(
                EXPLAINED_BYTES + THUMBNAIL_BYTES, MOST_BYTES - before
            ):
                for id, framed in zip(batch, loader.framed_photos(batch), strict=True):
                    drawn[id] = cores.submit(_plain, id, framed, is_explained, pictures)
            yield from ((id, record.result()) for id, record in drawn.items())
            advance(len(batch))


def _explanations(
    answers: Mapping[int, Answer],
    explain: Explainer,
    features: Features,
    loader: PhotoLoader,
    measure: bool,
) -> Iterator[tuple[int, Explanation]]:
    model = explain.model
    measure &= model.head.n_parts > 1
    for ids, _, inference in model.infer(features, np.array(sorted(answers))):
        for row, framed in enumerate(loader.framed_photos(ids)):
            answer = answers[int(ids[row])]
            versus = _rival(answer, model.card.classes)
            yield answer.id, explain(answer.prediction, framed, inference, row, versus, measure)


def _plain(id: int, framed: FramedPhoto, is_large: bool, pictures: Pictures) -> Json:
    file = pictures.add(str(id), framed.plain(framed.fitted(PANEL if is_large else THUMBNAIL)))
    return {"panels": [{"title": "Photo", "file": file}]} if is_large else {"thumbnail": file}


def _rival(answer: Answer, classes: list[str]) -> str | None:
    """Of a mistake, a reader asks why the answer was not the label."""
    return classes[answer.missed[0]] if answer.missed else None


def _explained(id: int, why: Explanation, needs_measuring: bool, pictures: Pictures) -> Json:
    panels, parts = why.panels(why.framed.fitted(PANEL)), why.telling_parts
    if needs_measuring and parts and not why.is_measured:
        panels = panels[:2]  # The photo and its parts, without a heatmap that is only a guess.
    shares = (
        support_shares(parts)
        if len(parts) > 1 and any(part.say for part in parts)
        else [None] * len(parts)
    )
    close_ups = [part.close_up for part in parts]
    return {
        "panels": [
            {"title": panel.title, "file": pictures.add(f"{id}-{place}", panel.image)}
            for place, panel in enumerate(panels)
        ],
        "legend": legend(panels),
        "close_ups": pictures.add_strip(f"{id}-parts", close_ups, CLOSE_UP) if parts else None,
        "parts": [
            (part.number - 1, dissent(part, why.prediction.labels), share)
            for part, share in zip(parts, shares, strict=True)
        ],
        "deciding": why.contrast and why.contrast.part.number - 1,
    }
