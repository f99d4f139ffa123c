"""Write a run's lists of labels to check and photos to label."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cache.atomic import replacing, write_atomically
from cache.errors import PipelineError
from cache.format import checksum, to_json
from stages.console import note
from stages.data.features import Features
from stages.decide.next_labels import worth_labelling
from stages.devices import choose_device
from stages.models import folder
from stages.models.model import Model
from stages.models.prediction import Prediction
from stages.models.results import Row
from stages.models.suspects import find_suspects
from stages.spreadsheet import write_csv

HEADINGS = {
    folder.LABEL_ERRORS: ("path", "label", "suggested", "probability", "label_probability"),
    folder.LABEL_NEXT: ("path", "suggested", "probability"),
}
WRITTEN = ".review.json"  # The checksum of each list, by which an edit to one is noticed.


@dataclass(frozen=True)
class Review:
    """The rows of the two files."""

    folder: Path
    label_errors: list[Row]
    label_next: list[Row]


def review(run: Path, location: str | None, n_next: int, device: str | None) -> Review:
    if n_next < 0:
        raise PipelineError(f"--next must be at least 0, not {n_next}.")
    with folder.claim_trained(run):
        model = Model.load(run, choose_device(device))
        model.card.note_if_uncalibrated()
        features = model.open_features(location)
        errors = _errors(run, model, features)
        chosen = worth_labelling(model, features, features.ids("unlabelled"), n_next)
        result = Review(run, errors, list(map(_suggestion, chosen.values())))
        _write(run, {folder.LABEL_ERRORS: errors, folder.LABEL_NEXT: result.label_next})
    return result


def _errors(run: Path, model: Model, features: Features) -> list[Row]:
    labels = features.images["label"]
    return [
        _suggestion(each.suggestion)
        | {"label": labels[each.id].as_py(), "label_probability": each.belief}
        for each in find_suspects(run, model, features)
    ]


def _suggestion(answer: Prediction) -> Row:
    """With several labels, the probability is the best one's."""
    return {
        "path": answer.path,
        "suggested": ";".join(answer.labels),
        "probability": answer.confidence,
    }


def _write(run: Path, lists: dict[str, list[Row]]) -> None:
    """A list in which the user has written is moved aside, not replaced."""
    written: dict[str, str] = {}
    with suppress(FileNotFoundError, ValueError):
        written = json.loads((run / WRITTEN).read_bytes())
    for name, rows in lists.items():
        path = run / name
        with replacing(path) as partial:
            write_csv(partial, rows, HEADINGS[name])
            ours = checksum(partial.read_bytes())
            unedited = written.get(name), ours
            if path.exists() and (found := checksum(path.read_bytes())) not in unedited:
                kept = path.replace(path.with_stem(f"{path.stem}-edited-{found[:8]}"))
                note(f"{path} had been edited, and is kept as {kept}.")
        written[name] = ours
    write_atomically(run / WRITTEN, to_json(written))
