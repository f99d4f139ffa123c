"""A trained head with all that it needs to judge tokens, and its files. See docs/formats.md."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.torch
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from cache.atomic import write_atomically
from cache.errors import PipelineError
from cache.format import checksum
from stages.console import note
from stages.data.features import Features, Views
from stages.images.decode_options import check_same_scaling
from stages.images.encoding import Encoding
from stages.images.geometry import Grid
from stages.models import migrations
from stages.models.folder import MODEL, WEIGHTS, require_model
from stages.models.heads import IN_EVIDENCE, Head, HeadOutput, Shape, build_head, find_recipe
from stages.models.novelty import MAX_NOVELTY, Bank, describe
from stages.models.prediction import Prediction
from stages.models.tasks import TASKS

FORMAT_VERSION = 2
OF_THE_DATA_SET = (
    "banner",
    "pixel_range",
    "page",
    "bands",
)  # The fields of an encoding in which another cache may differ.
PENDING = "model.pending.json"  # Stands in for model.json while new weights replace the old.


@dataclass(frozen=True)
class Card:
    """The facts in model.json, beside the recipe and the head's shape."""

    classes: list[str]
    encoding: Encoding
    storage: str
    features: str  # The cache's absolute path or URL.
    features_digest: str  # Of its manifest.
    seed: int
    temperature: float = 1.0
    bias: float = 0.0
    novelty_threshold: float = MAX_NOVELTY
    evidence_threshold: float = 0.0  # A less probable finding is shown no evidence.
    held_out_top1: float | None = None


class Inference(NamedTuple):
    output: HeadOutput
    probabilities: Float[Tensor, "batch class"]  # Calibrated.
    novelty: Float[Tensor, " batch"]  # High for an image unlike the training data.
    unsure: Bool[Tensor, " batch"]
    tokens: Float[Tensor, "batch patch width"]

    def rows(self, at: slice) -> "Inference":
        output = HeadOutput(*(values[at] for values in self.output))
        return Inference(output, *(values[at] for values in self[1:]))


class Model(nn.Module):
    checksum = ""  # Of the weights file, once it is saved or loaded.
    trained_on: Int[Tensor, " image"]  # As `Features.short_hashes` gives them.

    def __init__(self, head: Head, bank: Bank, card: Card, trained_on: Tensor) -> None:
        super().__init__()
        self.register_buffer("trained_on", trained_on)
        self.head, self.bank, self.card = head, bank, card

    def forward(
        self, tokens: Float[Tensor, "batch patch width"], cls: Float[Tensor, "batch width"]
    ) -> Inference:
        output, task = self.head(tokens, cls), self.head.task
        probabilities = task.activate(output.logits / self.card.temperature + self.card.bias)
        novelty = self.bank(describe(output), task.certainty(probabilities))
        # An answer of "nothing here" has no evidence, and is the one answer that needs none.
        has_finding = (task.choose(probabilities) & ~self.head.clean).any(1, keepdim=True)
        is_clear = (probabilities * ~self.head.clean).amax(
            1, keepdim=True
        ) >= self.card.evidence_threshold
        output = output._replace(evidence=output.evidence * (has_finding & is_clear))
        unfounded = has_finding[:, 0] & (output.evidence.amax(1) <= IN_EVIDENCE)
        unsure = unfounded | (novelty > self.card.novelty_threshold)
        return Inference(output, probabilities, novelty, unsure, tokens)

    def heatmaps(
        self, inference: Inference, labels: Int[Tensor, "batch label"] | None = None
    ) -> Float[Tensor, "batch label patch"]:
        """Where each image supports some labels: by default, its best class that is not clean.

        They fade as the image is more surely clean, and then show only where it came nearest to
        a finding.
        """
        findings = inference.probabilities * ~self.head.clean
        if labels is None:
            labels = inference.output.logits.masked_fill(self.head.clean, -torch.inf).argmax(
                1, keepdim=True
            )
        strength = findings.sum(1).clamp(1e-6, 1.0)[:, None, None]
        return strength * self.head.heatmaps(inference.tokens, inference.output, labels)

    @torch.no_grad()
    def heatmap(self, inference: Inference) -> Float[Tensor, "batch patch"]:
        """Where each image supports its answer: with several labels, any of them."""
        found = self.head.task.choose(inference.probabilities) & ~self.head.clean
        n_found = found.sum(1, keepdim=True).clamp_min(1)
        ranked = inference.output.logits.masked_fill(self.head.clean, -torch.inf).topk(
            int(n_found.max())
        )
        is_given = torch.arange(int(n_found.max()), device=self.device) < n_found
        return (self.heatmaps(inference, ranked.indices) * is_given[..., None]).amax(1)

    @property
    def device(self) -> torch.device:
        return self.trained_on.device

    @torch.no_grad()
    def infer(
        self, features: Features, ids: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Views, Inference]]:
        """One streaming pass over some of a cache's images."""
        for piece, views in features.views(ids, self.device):
            yield piece, views, self(views.tokens, views.cls)

    def predictions(
        self,
        inference: Inference,
        paths: Sequence[str | None],
        top_k: int,
        among: list[int] | None = None,
    ) -> list[Prediction]:
        """Name the answers, choosing only `among` some classes if those are given."""
        task, names, probabilities = self.head.task, self.card.classes, inference.probabilities
        if among:
            logits = inference.output.logits[:, among] / self.card.temperature + self.card.bias
            names, probabilities = [names[label] for label in among], task.activate(logits)
        n_chosen = task.choose(probabilities).sum(1).tolist()
        best = probabilities.topk(min(max(top_k, *n_chosen), len(names)))
        ranked = [[names[label] for label in row] for row in best.indices.tolist()]
        columns = best.values.tolist(), inference.novelty.tolist(), inference.unsure.tolist()
        return [
            Prediction(
                path, top[0], chances[0], novelty, unsure, top[:top_k], chances[:top_k], top[:n]
            )
            for path, top, n, chances, novelty, unsure in zip(
                paths, ranked, n_chosen, *columns, strict=True
            )
        ]

    def open_features(self, location: str | Path | None = None) -> Features:
        """Open the model's own cache, or another, if its tokens are of the kind it learnt from."""
        features = Features(location or self.card.features)
        ours, theirs = vars(self.card.encoding), vars(features.encoding)
        for key in ours:
            if key not in OF_THE_DATA_SET and ours[key] != theirs[key]:
                raise PipelineError(
                    f"The model needs features made with {key} {ours[key]}, and "
                    f"{features.location} has {theirs[key]}. Embed the photos with the model's "
                    "settings."
                )
        check_same_scaling(ours["pixel_range"], theirs["pixel_range"], features.location)
        return features

    def test_ids(self, features: Features) -> tuple[str, np.ndarray]:
        """The split to score on, and those of its images that the model was not trained on."""
        split = next((name for name in ("test", "val") if name in features.manifest.counts), None)
        if split is None:
            raise PipelineError(
                f"{features.location} has no test or validation images. Add photos, so that each "
                "class has some to spare, or pass another cache as --features."
            )
        ids = features.ids(split)
        fresh = ids[~np.isin(features.short_hashes(ids), self.trained_on.cpu().numpy())]
        if not len(fresh):
            raise PipelineError(
                f"The model was trained on every image that {features.location} holds out. Run "
                "`pipeline fit-head` again, or pass a cache of other photos as --features."
            )
        if len(fresh) < len(ids):
            note(f"Leaving out {len(ids) - len(fresh):,} image(s) that the model was trained on.")
        return split, fresh

    def known(self, features: Features, ids: np.ndarray) -> np.ndarray:
        """Those of `ids` that are of the model's classes, of which there must be some."""
        ids = ids[features.labels(self.card.classes)[ids] >= 0]
        if not len(ids):
            raise PipelineError(
                f"{features.location} lacks training or test images of the model's classes. Pass "
                "the cache that it was trained on as --features."
            )
        return ids

    def save(self, run: Path) -> None:
        """Whenever this is cut short, the folder holds the old model or the new one, whole."""
        weights = safetensors.torch.save({k: v.contiguous() for k, v in self.state_dict().items()})
        self.checksum = checksum(weights)
        record = {
            "format_version": FORMAT_VERSION,
            **asdict(self.card),
            "encoding": self.card.encoding.to_json(),
            "task": self.head.task.name,
            "features_from_run": _from_run(self.card.features, run),
            "shape": self.head.shape._asdict(),
            "recipe": asdict(self.head.recipe),
            "checksum": self.checksum,
        }
        with suppress(PipelineError):  # Finish a save that was cut short, before reusing its name.
            _read(run)[0].replace(run / MODEL)
        write_atomically(run / PENDING, json.dumps(record, indent=1).encode() + b"\n")
        write_atomically(run / WEIGHTS, weights)
        (run / PENDING).replace(run / MODEL)

    @classmethod
    def load(cls, run: Path, device: torch.device) -> Self:
        _, record, weights = _read(run)
        state = safetensors.torch.load(weights)
        if record.pop("format_version") == 1:
            record, state = migrations.from_version_1(record, state)
        recipe, shape, saved = (record.pop(key) for key in ("recipe", "shape", "checksum"))
        with torch.random.fork_rng(devices=[]):
            head = build_head(
                replace(find_recipe(recipe["head"], recipe["name"]), **recipe),
                Shape(**shape | {"grid": Grid(*shape["grid"])}),
                TASKS[record.pop("task")],
            )
        record["encoding"] = Encoding.from_json(record["encoding"])
        nearby = record.pop("features_from_run")
        if nearby and (run / nearby).is_dir():  # The run and its cache may have moved together.
            record["features"] = str((run / nearby).resolve())
        model = cls(head, Bank(state["bank.parts"]), Card(**record), state["trained_on"])
        model.load_state_dict(state)
        model.checksum = saved
        return model.to(device).eval().requires_grad_(False)


def _from_run(features: str, run: Path) -> str | None:
    with suppress(ValueError):  # On another drive.
        return None if "://" in features else os.path.relpath(features, run.resolve())
    return None


def _read(run: Path) -> tuple[Path, dict[str, Any], bytes]:
    """Return the weights, and the JSON file that was written for them."""
    require_model(run)
    weights = (run / WEIGHTS).read_bytes()
    for path in (run / PENDING, run / MODEL):
        with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
            record = json.loads(path.read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise PipelineError(
                    f"{run} is a model of format version {record['format_version']}, and this "
                    f"release reads up to version {FORMAT_VERSION}. Upgrade pipeline."
                )
            if record["checksum"] == checksum(weights):
                return path, record, weights
    raise PipelineError(
        f"{run / WEIGHTS} and {MODEL} do not match: one is damaged, missing or from another run. "
        "Copy the run again, or run `pipeline fit-head`."
    )
