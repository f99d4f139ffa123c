"""Score a run on its own cache, or on another."""

import re
from pathlib import Path

import numpy as np
import torch

from cache.format import to_json, to_parquet
from cache.storage import write_atomically
from stages.console import note, progress
from stages.devices import best_device
from stages.evaluate import plots, scores
from stages.evaluate.explanations import Measures, Truth
from stages.evaluate.floor import KMeansParts
from stages.evaluate.predictions import Predictions, evaluated_split, verdicts
from stages.fit_head import folder
from stages.fit_head.corpus import Corpus
from stages.fit_head.model import Model

MOST_FITTED = 6000  # Training images for the keypoint regression.


def evaluate(run: Path, features: str | None = None) -> tuple[Path, dict[str, float]]:
    """Return the file that holds the metrics, and the metrics."""
    model = Model.load(run, best_device())
    corpus, card, classes = model.open_features(features), model.card, model.card.classes
    is_own = corpus.manifest.digest == card.features_digest or corpus.address == card.features
    split = evaluated_split(corpus)
    ids, all_labels = model.unseen(corpus, corpus.ids(split)), corpus.labels(classes)
    note(f"Evaluating {run} on the {len(ids):,} {split} images of {corpus.location}.")
    present = np.unique(all_labels[all_labels >= 0])
    allowed = np.arange(len(classes)) if is_own or len(present) < 2 else present
    found, metrics = _predict(model, corpus, ids, allowed)

    labels = all_labels[found.ids]
    known = labels >= 0
    out = run if is_own else run / folder.EVALUATIONS / _name(corpus)
    if known.any():
        accuracy, by_class = _accuracy(found, labels, limited=len(allowed) < len(classes))
        metrics = accuracy | metrics
        by_name = {classes[label]: value for label, value in by_class.items()}
        confusion = plots.confusion_plot(labels[known], found.top[known, 0], classes)
        write_atomically(out / folder.CLASSES, to_json(by_name))
        write_atomically(out / folder.PLOTS / "confusion.png", confusion)
    if not known.all():
        note(
            f"{(~known).sum():,} images are of classes that the model lacks; they count as foreign."
        )
        familiar = found.novelty[known] if known.any() else _own_novelty(model)
        metrics |= scores.detection(familiar, found.novelty[~known])
        metrics["foreign_unsure"] = 100 * found.unsure[~known].mean()
    if is_own and (run / folder.CURVES).exists():
        write_atomically(out / folder.PLOTS / "curves.png", plots.curves_plot(run / folder.CURVES))
    write_atomically(out / folder.PREDICTIONS, to_parquet(found.table(corpus, classes)))
    metrics = {name: round(float(value), 3) for name, value in metrics.items()}
    write_atomically(out / folder.METRICS, to_json(metrics))
    return out / folder.METRICS, metrics


def _predict(
    model: Model, corpus: Corpus, ids: np.ndarray, allowed: np.ndarray
) -> tuple[Predictions, dict[str, float]]:
    """Also measure the explanations, and their floor, where the cache has ground truth."""
    device, n_parts = model.bank.parts.device, model.head.recipe.parts
    train, choices = corpus.ids("train"), torch.from_numpy(allowed).to(device)
    measures: dict[str, Measures] = {}
    fitted = train[:0]
    if corpus.annotations is not None and model.head.explains:
        truth = Truth(corpus.annotations)
        measures[""] = Measures(truth, n_parts)
        if len(train):
            floor, measures["kmeans_"] = (
                KMeansParts(corpus, n_parts, device),
                Measures(truth, n_parts),
            )
        if "keypoints" in truth.kinds:
            fitted = train[:MOST_FITTED]
    pieces = []
    with progress("Evaluating", len(ids) + len(fitted), "images") as advance:
        for images, record in ((fitted, Measures.fit_keypoints), (ids, Measures.add)):
            for piece, views, verdict in verdicts(model, corpus, images):
                for prefix, measure in measures.items():
                    reading = verdict.reading
                    maps = floor(views.tokens) if prefix else (reading.maps, reading.evidence)
                    record(measure, piece, *maps, views.affine)
                if images is ids:
                    pieces.append(Predictions.of(piece, verdict, choices))
                advance(len(piece))
    results = {p + name: value for p, m in measures.items() for name, value in m.results().items()}
    return Predictions.join(pieces), results


def _accuracy(
    found: Predictions, labels: np.ndarray, limited: bool
) -> tuple[dict[str, float], dict[int, float]]:
    known = labels >= 0
    hits = (found.top == labels[:, None])[known]
    by_class = scores.per_class_accuracy(labels[known], hits[:, 0])
    metrics = {
        "top1": 100 * hits[:, 0].mean(),
        "top5": 100 * hits.any(1).mean(),
        "mean_class_accuracy": float(np.mean(list(by_class.values()))),
        "ece": scores.calibration_error(found.probabilities[known, 0], hits[:, 0]),
        "unsure": 100 * found.unsure[known].mean(),
    }
    if limited:
        metrics["top1_all_classes"] = 100 * (found.unlimited == labels)[known].mean()
    return metrics, by_class


def _own_novelty(model: Model) -> np.ndarray:
    own = model.open_features()
    ids = model.unseen(own, own.ids(evaluated_split(own)))
    return np.concatenate([v.novelty.cpu().numpy() for _, _, v in verdicts(model, own, ids)])


def _name(corpus: Corpus) -> str:
    return re.sub(r"[^\w-]", "_", Path(corpus.location).absolute().name)
