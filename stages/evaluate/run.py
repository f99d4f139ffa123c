"""Score a run on its own cache, or on another."""

import json
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from cache.atomic import write_atomically
from cache.format import to_parquet
from stages.console import note, progress
from stages.data.features import Features
from stages.data.truth import Truth
from stages.devices import choose_device
from stages.evaluate import plots
from stages.evaluate.baseline import KMeansParts
from stages.evaluate.explanations import Measures
from stages.evaluate.predictions import answers_of, predictions_table
from stages.evaluate.scores import save_metrics, write_scores
from stages.models import folder, metrics
from stages.models.heads import IN_EVIDENCE
from stages.models.model import Model
from stages.models.prediction import TOP_K, name_answers
from stages.models.results import Results
from stages.models.tasks import Logits, Metrics

MAX_FITTED = 6000  # Training images for the keypoint regression.


class _Judged(NamedTuple):
    logits: Logits
    novelty: Float[Tensor, " image"]
    unsure: Bool[Tensor, " image"]
    has_evidence: Bool[Tensor, " image"]


def evaluate(run: Path, location: str | None = None, device: str | None = None) -> Results:
    with folder.claim_trained(run):
        model = Model.load(run, choose_device(device))
        model.card.note_if_uncalibrated()
        return _evaluate(run, model, model.open_features(location))


def evaluation(run: Path, location: str | None, device: str | None) -> Path:
    """The folder of this model's results on this cache. They are computed only once."""
    model = Model.load(run, choose_device("cpu"))
    features = model.open_features(location)
    out = _destination(run, model, features)
    with suppress(OSError, pa.ArrowException):
        is_whole = all((out / name).exists() for name in folder.RESULTS)
        if is_whole and pq.read_schema(out / folder.PREDICTIONS).metadata == _stamp(
            model, features
        ):
            return out
    return evaluate(run, location, device).folder


def _evaluate(run: Path, model: Model, features: Features) -> Results:
    classes, task, out = model.card.classes, model.head.task, _destination(run, model, features)
    split, ids = model.test_ids(features)
    note(f"Evaluating {run} on the {len(ids):,} {split} images of {features.location}.")
    judged, measures = _judge(model, features, ids)
    ids, judged = np.sort(ids), _Judged(*(values[ids.argsort()] for values in judged))
    # Another cache that has only some of the classes limits the choice to those.
    is_offered = torch.from_numpy(np.isin(np.arange(len(classes)), features.label_sets(classes)))
    is_limited = out != run and 1 < is_offered.sum() < len(classes)
    probabilities = model.calibrated(judged.logits.where(is_offered | (not is_limited), -torch.inf))
    chosen, labels = model.choose(probabilities), features.labels(classes)[ids]
    known, novelty, unsure = labels >= 0, judged.novelty.numpy(), judged.unsure.numpy()

    results = Results({})
    if known.any():
        answers = answers_of(features, classes, ids[known], probabilities[known], chosen[known])
        results = write_scores(out, task, classes, features, ids[known], answers)
        results["unsure"] = 100 * unsure[known].mean()
        if is_limited:
            best = judged.logits[known].argmax(1, keepdim=True).numpy()
            results["top1_all_classes"] = 100 * np.take_along_axis(answers.truth, best, 1).mean()
    results |= measures
    is_clean = known & np.append(model.head.clean.cpu(), True)[labels]
    if is_clean.any() and model.head.explains:
        results["clean_with_evidence"] = 100 * judged.has_evidence.numpy()[is_clean].mean()
    if not known.all():
        note(
            f"{(~known).sum():,} images are of classes that the model lacks; they count as foreign."
        )
        results |= metrics.detection(
            novelty[known] if known.any() else _own_novelty(model), novelty[~known]
        )
        results["foreign_unsure"] = 100 * unsure[~known].mean()
    if out == run and (run / folder.CURVES).exists():
        plots.save(plots.training_curves(run / folder.CURVES), out / folder.PLOTS / "curves")
    results.folder = out
    save_metrics(out, results)
    top_k = min(TOP_K, int(is_offered.sum())) if is_limited else TOP_K
    rows = name_answers(
        classes, [None] * len(ids), probabilities, chosen, judged.novelty, judged.unsure, top_k
    )
    table = predictions_table(features, task, ids, rows)
    write_atomically(
        out / folder.PREDICTIONS, to_parquet(table.replace_schema_metadata(_stamp(model, features)))
    )
    return results


def _judge(model: Model, features: Features, ids: np.ndarray) -> tuple[_Judged, Metrics]:
    """Also return the measures of the explanations."""
    head, train = model.head, features.ids("train")
    measures: dict[str, Measures] = {}
    fitted, pieces = train[:0], []
    if features.annotations is not None and head.explains:
        truth = Truth(features.annotations)
        measures[""] = Measures(truth, features.grid, head.n_parts)
        if len(train):
            baseline = KMeansParts(features, head.n_parts, model.device)
            measures["kmeans_"] = Measures(truth, features.grid, head.n_parts)
        if "keypoints" in truth.kinds:
            fitted = train[:MAX_FITTED]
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
                    has_evidence = output.evidence.amax(1) > IN_EVIDENCE
                    pieces.append(
                        _Judged(output.logits, inference.novelty, inference.unsure, has_evidence)
                    )
                advance(len(piece))
    results = {p + name: value for p, m in measures.items() for name, value in m.results().items()}
    return _Judged(*(torch.cat(column).cpu() for column in zip(*pieces, strict=True))), results


def _stamp(model: Model, features: Features) -> dict[bytes, bytes]:
    return {
        b"model": model.checksum.encode(),
        b"features": features.manifest.digest.encode(),
        b"thresholds": json.dumps(list(map(asdict, model.thresholds))).encode(),
    }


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
