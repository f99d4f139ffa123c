"""Score a run on its own cache, or on another."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from cache.atomic import write_atomically
from cache.format import to_json, to_parquet
from stages.console import note, progress
from stages.data.features import Features
from stages.data.truth import Truth
from stages.devices import choose_device
from stages.evaluate import plots
from stages.evaluate.baseline import KMeansParts
from stages.evaluate.explanations import Measures
from stages.models import folder, metrics
from stages.models.heads import IN_EVIDENCE
from stages.models.model import Model
from stages.models.prediction import TOP_K, Prediction
from stages.models.tasks import Metrics

MAX_FITTED = 6000  # Training images for the keypoint regression.


def evaluate(
    run: Path, location: str | None = None, device: str | None = None
) -> tuple[Path, Metrics]:
    """Return the file that holds the metrics, and the metrics."""
    with folder.claim_trained(run):
        model = Model.load(run, choose_device(device))
        features = model.open_features(location)
        out = _destination(run, model, features)
        return out / folder.METRICS, _evaluate(run, model, features, out)


def evaluation(run: Path, location: str | None, device: str | None) -> Path:
    """The folder of this model's results on this cache. They are computed only once."""
    model = Model.load(run, choose_device("cpu"))
    features = model.open_features(location)
    out = _destination(run, model, features)
    with suppress(OSError, pa.ArrowException):
        is_whole = all((out / name).exists() for name in (folder.METRICS, folder.CLASSES))
        if is_whole and pq.read_schema(out / folder.PREDICTIONS).metadata == _stamp(
            model, features
        ):
            return out
    return evaluate(run, location, device)[0].parent


def _evaluate(run: Path, model: Model, features: Features, out: Path) -> Metrics:
    classes, task = model.card.classes, model.head.task
    split, ids = model.test_ids(features)
    note(f"Evaluating {run} on the {len(ids):,} {split} images of {features.location}.")
    present = np.setdiff1d(features.label_sets(classes), -1).tolist()
    among = present if out != run and 1 < len(present) < len(classes) else None
    found, unlimited, results = _predict(model, features, ids, among)

    ids = np.sort(ids)
    rows, known = [found[id] for id in ids], features.labels(classes)[ids] >= 0
    novelty, unsure = np.array([(row.novelty, row.unsure) for row in rows]).T
    if known.any():
        familiar, truths = (
            [found[id] for id in ids[known]],
            features.label_lists.take(ids[known]).to_pylist(),
        )
        accuracy, by_class = task.metrics(familiar, truths)
        accuracy["unsure"] = 100 * unsure[known].mean()
        if among:
            hits = [unlimited[id] in truth for id, truth in zip(ids[known], truths, strict=True)]
            accuracy["top1_all_classes"] = 100 * float(np.mean(hits))
        results = accuracy | results
        write_atomically(out / folder.CLASSES, to_json(by_class))
        write_atomically(
            out / folder.PLOTS / "confusion.png", plots.confusion_plot(familiar, truths, classes)
        )
    if not known.all():
        note(
            f"{(~known).sum():,} images are of classes that the model lacks; they count as foreign."
        )
        results |= metrics.detection(
            novelty[known] if known.any() else _own_novelty(model), novelty[~known]
        )
        results["foreign_unsure"] = 100 * unsure[~known].mean()
    if out == run and (run / folder.CURVES).exists():
        write_atomically(out / folder.PLOTS / "curves.png", plots.curves_plot(run / folder.CURVES))
    results = {name: round(float(value), 3) for name, value in results.items()}
    write_atomically(out / folder.METRICS, to_json(results))
    write_atomically(out / folder.PREDICTIONS, to_parquet(_table(model, features, ids, rows)))
    return results


def _predict(
    model: Model, features: Features, ids: np.ndarray, among: list[int] | None
) -> tuple[dict[int, Prediction], dict[int, str], Metrics]:
    """Each id's answer `among` some classes and its best of all, and the explanations' measures."""
    head, train = model.head, features.ids("train")
    measures: dict[str, Measures] = {}
    fitted = train[:0]
    if features.annotations is not None and head.explains:
        truth = Truth(features.annotations)
        measures[""] = Measures(truth, features.grid, head.n_parts)
        if len(train):
            baseline = KMeansParts(features, head.n_parts, model.device)
            measures["kmeans_"] = Measures(truth, features.grid, head.n_parts)
        if "keypoints" in truth.kinds:
            fitted = train[:MAX_FITTED]
    found: dict[int, Prediction] = {}
    unlimited: dict[int, str] = {}
    lit, labels = list[bool](), features.labels(model.card.classes)
    clean = ids[(labels[ids] >= 0) & np.append(head.clean.cpu(), True)[labels[ids]]]
    top_k = head.task.n_ranked(head.shape.n_classes)
    with progress("Evaluating", len(ids) + len(fitted), "images") as advance:
        for images, record in ((fitted, Measures.fit_keypoints), (ids, Measures.add)):
            for piece, views, inference in model.infer(features, images):
                output = inference.output
                for prefix, measure in measures.items():
                    maps = baseline(views.tokens) if prefix else (output.maps, output.evidence)
                    record(measure, piece, *maps, views.affine)
                if images is ids:
                    if measures:
                        measures[""].add_heatmaps(piece, model.heatmap(inference), views.affine)
                    is_clean = torch.from_numpy(np.isin(piece, clean)).to(model.device)
                    lit += (output.evidence.amax(1) > IN_EVIDENCE)[is_clean].tolist()
                    paths = features.images["path"].take(piece).to_pylist()
                    found.update(
                        zip(piece, model.predictions(inference, paths, top_k, among), strict=True)
                    )
                    best = output.logits.argmax(1).tolist()
                    unlimited.update(zip(piece, (model.card.classes[n] for n in best), strict=True))
                advance(len(piece))
    results = {p + name: value for p, m in measures.items() for name, value in m.results().items()}
    if lit and head.explains:
        results["clean_with_evidence"] = 100 * float(np.mean(lit))
    return found, unlimited, results


def _table(model: Model, features: Features, ids: np.ndarray, rows: list[Prediction]) -> pa.Table:
    task = model.head.task
    given = features.images.select(["id", "path", "label"]).take(ids)
    truths = features.label_lists.take(ids).to_pylist()
    columns = {
        **{name: given[name] for name in given.column_names},
        "predicted": [row.label for row in rows],
        "confidence": pa.array([row.confidence for row in rows], pa.float32()),
        "top_labels": [row.top_labels[:TOP_K] for row in rows],
        "top_confidences": pa.array(
            [row.top_confidences[:TOP_K] for row in rows], pa.list_(pa.float32())
        ),
        "novelty": pa.array([row.novelty for row in rows], pa.float32()),
        "unsure": [row.unsure for row in rows],
        "correct": [set(row.labels) == set(truth) for row, truth in zip(rows, truths, strict=True)],
        **{f"predicted_{name}": [getattr(row, name) for row in rows] for name in task.columns},
    }
    return pa.table(columns, metadata=_stamp(model, features))


def _stamp(model: Model, features: Features) -> dict[bytes, bytes]:
    return {b"model": model.checksum.encode(), b"features": features.manifest.digest.encode()}


def _own_novelty(model: Model) -> np.ndarray:
    own = model.open_features()
    pieces = model.infer(own, model.test_ids(own)[1])
    return np.concatenate([inference.novelty.cpu().numpy() for _, _, inference in pieces])


def _destination(run: Path, model: Model, features: Features) -> Path:
    card = model.card
    if features.manifest.digest == card.features_digest or features.address == card.features:
        return run
    return (
        run / folder.EVALUATIONS / re.sub(r"[^\w-]", "_", Path(features.location).absolute().name)
    )
