"""Studies of `pipeline review`.

    python -m benchmarks.decisions errors CACHE SEED            plant wrong labels, and find them
    python -m benchmarks.decisions labelling CACHE SEED STEP    follow label-next.csv, or chance

`labelling` starts from STEP photos, among them two of each class, and adds STEP in each round.
Embed with as many --probes as training photos, or a small cut will have fewer than a user's would.
"""

import itertools
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch

import pipeline
from benchmarks.derived import UNUSED, with_splits
from stages.data.features import Features, places_in_class
from stages.decide.next_labels import worth_labelling
from stages.models.model import Model

WRONG_SHARE, N_ROUNDS, RANDOM_ROUNDS = 0.05, 4, (2, 3, 4, 6)
QUICK = {"folds": 0, "batch_size": 16, "masks": 0}


def errors(scratch: Iterator[Path], features: Features, seed: int) -> None:
    rng, ids, classes = np.random.default_rng(seed), features.ids("train"), features.classes
    planted, labels = (
        rng.choice(ids, round(WRONG_SHARE * len(ids)), False),
        features.labels(classes),
    )
    labels[planted] = (labels[planted] + rng.integers(1, len(classes), len(planted))) % len(classes)
    splits = features.images["split"].to_numpy()
    cut = with_splits(features, next(scratch), splits, labels=np.array(classes)[labels])
    rows = pipeline.review(pipeline.fit_head(cut.location, seed=seed, masks=0)).label_errors
    wrong = set(features.images["path"].take(planted).to_pylist())
    first, every = (
        sum(row["path"] in wrong for row in some) for some in (rows[: len(wrong)], rows)
    )
    print(f"{first} of {len(wrong)} lead the list, and {every} are among its {len(rows)}")


def labelling(scratch: Iterator[Path], features: Features, seed: int, step: int) -> None:
    pool = np.random.default_rng(seed).permutation(features.ids("train"))
    pool = pool[
        np.argsort(places_in_class(features.labels(features.classes)[pool]) >= 2, kind="stable")
    ]

    def trained(how: str, labelled: np.ndarray) -> Path:
        splits = np.where(features.images["split"].to_numpy() == "test", "test", UNUSED).astype(
            object
        )
        splits[labelled] = "train"
        cut = with_splits(features, next(scratch), splits)
        run = pipeline.fit_head(cut.location, seed=seed, **QUICK)
        model, ids = Model.load(run, torch.device("cpu")), features.ids("test")
        answers = torch.cat([seen.probabilities.argmax(1) for _, _, seen in model.infer(cut, ids)])
        labels = features.labels(model.card.classes)[ids]
        hits = answers.numpy() == labels
        by_class = np.mean(np.bincount(labels, hits) / np.bincount(labels))
        print(
            f"{how} {len(labelled)}: top-1 {100 * hits.mean():.1f}, by class {100 * by_class:.1f}",
            flush=True,
        )
        return run

    labelled = pool[:step]
    for _ in range(N_ROUNDS):
        model = Model.load(trained("review", labelled), torch.device("cpu"))
        so_far = features.training_on(np.sort(labelled))
        asked = worth_labelling(model, so_far, np.setdiff1d(pool, labelled), step)
        labelled = np.append(labelled, list(asked))
    for n_steps in RANDOM_ROUNDS:
        trained("random", pool[: n_steps * step])


if __name__ == "__main__":
    studies = {study.__name__: study for study in (errors, labelling)}
    if len(sys.argv) < 4 or sys.argv[1] not in studies:
        sys.exit(__doc__)
    source = Features(Path(sys.argv[2]).resolve())
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        names = (Path(folder, str(number)) for number in itertools.count())
        studies[sys.argv[1]](names, source, *map(int, sys.argv[3:]))
