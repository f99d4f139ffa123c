"""All that a report needs: the run's evaluation, and one pass over the training images."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from jaxtyping import Float, Int

from stages.console import progress
from stages.data.features import Features
from stages.explain.search import Search
from stages.explain.suspects import Suspect, Suspects
from stages.explanations.exemplars import Index
from stages.models import folder
from stages.models.model import Model
from stages.models.tasks import Metrics


@dataclass(frozen=True)
class Analysis:
    labels: Int[np.ndarray, " image"]  # Of every image in the cache.
    label_sets: Int[np.ndarray, "image most"]
    suspects: list[Suspect]
    index: Index | None  # None for a head without parts.
    claims: Float[np.ndarray, "exemplar patch"] | None
    split: str
    predictions: pa.Table  # As `evaluate` wrote them, for that split's images of known classes.
    answers: Int[np.ndarray, " row"]  # Their best classes.
    metrics: Metrics
    by_class: Metrics
    pruned_top1: float | None  # None for a head without prototypes.


def analyse(model: Model, features: Features, evaluation: Path) -> Analysis:
    """`evaluation` is the folder that holds the model's results on these features."""
    classes = model.card.classes
    labels, (split, test) = features.labels(classes), model.test_ids(features)
    train, test = model.known(features, features.ids("train")), model.known(features, test)
    train = train[labels[train] < len(classes)]
    suspects = Suspects(model, features, labels)
    search = Search(model.head) if model.head.explains else None
    with progress("Searching", len(train), "images") as advance:
        for ids, _, inference in model.infer(features, train):
            suspects.add(ids, inference)
            if search:
                search.add(ids, labels[ids], inference.output)
            advance(len(ids))
    index, claims = search.result() if search else (None, None)
    table = pq.read_table(evaluation / folder.PREDICTIONS)
    table = table.filter(np.isin(table["id"], test))
    answers = np.searchsorted(classes, table["predicted"].to_pylist())
    metrics, by_class = (
        json.loads((evaluation / name).read_bytes()) for name in (folder.METRICS, folder.CLASSES)
    )
    pruned = _pruned_top1(model, features, test, index) if index and len(index.kept) else None
    return Analysis(
        labels,
        features.label_sets(classes),
        suspects.result(),
        index,
        claims,
        split,
        table,
        answers,
        metrics,
        by_class,
        pruned,
    )


def _pruned_top1(model: Model, features: Features, test: np.ndarray, index: Index) -> float:
    """The share of images that get just their own labels from the prototypes in use."""
    head, label_sets = model.head, torch.from_numpy(features.label_sets(model.card.classes))
    n_right, before, head.kept = 0, head.kept, torch.from_numpy(index.kept).to(model.device)
    for ids, _, inference in model.infer(features, test):
        targets = head.task.targets(label_sets[ids], head.shape.n_classes)
        n_right += int((head.task.choose(inference.probabilities).cpu() == targets).all(1).sum())
    head.kept = before
    return 100 * n_right / len(test)
