"""Score the held-out folds of a cross-validation, together and one by one."""

from pathlib import Path

import numpy as np
import torch
from jaxtyping import Int

from cache.atomic import write_atomically
from cache.format import to_parquet
from stages.data.features import Features
from stages.evaluate.predictions import answers_of, predictions_table
from stages.evaluate.scores import breakdown, save_metrics, write_scores, write_table
from stages.models import folder
from stages.models.prediction import TOP_K, name_answers
from stages.models.results import Results
from stages.models.tasks import Logits, scale, task_of

BY_FOLD = "folds.csv"


def score_folds(
    features: Features, ids: np.ndarray, folds: Int[np.ndarray, " image"], logits: Logits, out: Path
) -> Results:
    """Each fold's confidences are calibrated on the other folds."""
    task, classes = task_of(features), features.classes
    targets = task.targets(torch.from_numpy(features.label_sets(classes)[ids]), len(classes))
    probabilities = torch.empty_like(logits)
    for is_in in (torch.from_numpy(folds == fold) for fold in np.unique(folds)):
        scaling = task.calibrate(logits[~is_in], targets[~is_in])
        probabilities[is_in] = task.activate(scale(logits[is_in], **scaling))
    chosen = task.choose(probabilities)
    answers = answers_of(features, classes, ids, probabilities, chosen)
    results = write_scores(out, task, classes, features, ids, answers)
    results.folder, results.folds = out, breakdown("fold", (folds + 1).tolist(), answers)
    results["fold_deviation"] = np.std([row["accuracy"] for row in results.folds], ddof=1)
    write_table(out / BY_FOLD, results.folds)
    unknown = torch.zeros(len(ids))
    rows = name_answers(
        classes, [None] * len(ids), probabilities, chosen, unknown, unknown > 0, TOP_K
    )
    table = predictions_table(features, task, ids, rows).drop(["novelty", "unsure"])
    write_atomically(out / folder.PREDICTIONS, to_parquet(table.append_column("fold", [folds + 1])))
    return save_metrics(out, results)
