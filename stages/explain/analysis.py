"""All that a report needs: the run's evaluation, and one pass over the training images."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from jaxtyping import Bool, Float, Int

from stages.console import progress
from stages.data.features import Features
from stages.explain.answers import Answer, read_predictions
from stages.explain.search import Search
from stages.explanations.exemplars import Index
from stages.models import folder
from stages.models.heads import HeadOutput
from stages.models.model import Inference, Model
from stages.models.prediction import Prediction
from stages.models.results import Row, read_rows
from stages.models.suspects import find_suspects
from stages.models.tasks import Metrics


@dataclass(frozen=True)
class Analysis:
    suspects: list[Answer]  # Training images whose label is probably wrong.
    index: Index | None  # None for a head without parts.
    claims: Float[np.ndarray, "exemplar patch"] | None
    split: str
    answers: list[Answer]  # As `evaluate` gave them, for that split's images of known classes.
    metrics: Metrics
    by_class: list[Row]
    by_group: list[Row]
    pruned_top1: float | None  # None for a head without prototypes.


def analyse(run: Path, model: Model, features: Features, evaluation: Path) -> Analysis:
    """`evaluation` is the folder that holds the model's results on these features."""
    classes = model.card.classes
    labels, (split, test) = features.labels(classes), model.test_ids(features)
    train, test = model.known(features, features.ids("train")), model.known(features, test)
    train = train[labels[train] < len(classes)]
    label_sets, places = features.label_sets(classes), {name: n for n, name in enumerate(classes)}
    suspects = {each.id: each.suggestion for each in find_suspects(run, model, features)}
    is_trusted = ~np.isin(train, list(suspects))
    # A class whose photos are all in doubt is still shown by them.
    train = train[is_trusted | ~np.isin(labels[train], labels[train[is_trusted]])]
    search = Search(model.head) if model.head.explains else None
    if search:
        with progress("Searching", len(train), "images") as advance:
            for ids, _, inference in model.infer(features, train):
                for rows, label, output in _for_each_label(model, inference, label_sets[ids]):
                    search.add(ids[rows], label, output)
                advance(len(ids))
    index, claims = search.result() if search else (None, None)
    table = pq.read_table(evaluation / folder.PREDICTIONS)
    predictions = read_predictions(table.filter(np.isin(table["id"], test)))
    metrics = json.loads((evaluation / folder.METRICS).read_bytes())
    pruned = _pruned_top1(model, features, test, index) if index and len(index.kept) else None

    def answers(found: dict[int, Prediction]) -> list[Answer]:
        return [Answer.of(id, each, label_sets[id].tolist(), places) for id, each in found.items()]

    by_class, by_group = (
        read_rows(evaluation / name) for name in (folder.BY_CLASS, folder.BY_GROUP)
    )
    return Analysis(
        answers(suspects),
        index,
        claims,
        split,
        answers(predictions),
        metrics,
        by_class,
        by_group,
        pruned,
    )


@torch.no_grad()
def _for_each_label(
    model: Model, inference: Inference, label_sets: Int[np.ndarray, "batch most"]
) -> Iterator[tuple[Bool[np.ndarray, " batch"], Int[np.ndarray, " row"], HeadOutput]]:
    """The images' first labels, then their second, and so on, each with only its own evidence."""
    for labels in label_sets.T:
        output, rows = inference.output, labels >= 0
        if not rows.any():
            continue
        if model.head.task.has_map_for_each_label:
            asked = torch.from_numpy(labels.clip(0))[:, None].to(model.device)
            support = model.heatmaps(inference, asked)[:, 0]
            output = output._replace(evidence=output.evidence.minimum(support))
        yield rows, labels[rows], HeadOutput(*(values[torch.from_numpy(rows)] for values in output))


def _pruned_top1(model: Model, features: Features, test: np.ndarray, index: Index) -> float:
    """The share of images that get just their own labels from the prototypes in use."""
    head, label_sets = model.head, torch.from_numpy(features.label_sets(model.card.classes))
    n_right, before, head.kept = 0, head.kept, torch.from_numpy(index.kept).to(model.device)
    for ids, _, inference in model.infer(features, test):
        targets = head.task.targets(label_sets[ids], head.shape.n_classes)
        n_right += int((inference.chosen.cpu() == targets).all(1).sum())
    head.kept = before
    return 100 * n_right / len(test)
