"""A model's answers beside the truth: as arrays to score, and as a table to keep."""

import numpy as np
import pyarrow as pa
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from stages.data.features import Features
from stages.models.metrics import Answers
from stages.models.prediction import Prediction
from stages.models.tasks import Task


def answers_of(
    features: Features,
    classes: list[str],
    ids: np.ndarray,
    probabilities: Float[Tensor, "image class"],
    chosen: Bool[Tensor, "image class"],
) -> Answers:
    truth = Task.targets(torch.from_numpy(features.label_sets(classes)[ids]), len(classes)) > 0
    groups = np.unique(features.groups[ids], return_inverse=True)[1]
    return Answers(probabilities.numpy(), chosen.numpy(), truth.numpy(), groups)


def predictions_table(
    features: Features, task: Task, ids: np.ndarray, rows: list[Prediction]
) -> pa.Table:
    given = features.images.select(["id", "path", "label"]).take(ids)
    truths = features.label_lists.take(ids).to_pylist()
    return pa.table(
        {
            **{name: given[name] for name in given.column_names},
            "predicted": [row.label for row in rows],
            "confidence": pa.array([row.confidence for row in rows], pa.float32()),
            "top_labels": [row.top_labels for row in rows],
            "top_confidences": pa.array(
                [row.top_confidences for row in rows], pa.list_(pa.float32())
            ),
            "novelty": pa.array([row.novelty for row in rows], pa.float32()),
            "unsure": [row.unsure for row in rows],
            "correct": [
                set(row.labels) == set(truth) for row, truth in zip(rows, truths, strict=True)
            ],
            **{f"predicted_{name}": [getattr(row, name) for row in rows] for name in task.columns},
        }
    )
