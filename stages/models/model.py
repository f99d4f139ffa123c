"""A trained head with all that it needs to judge tokens."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from cache.errors import PipelineError
from stages.backbones import gate
from stages.console import note
from stages.data.features import Features, Views
from stages.images.decode_options import check_same_scaling
from stages.images.encoding import Encoding
from stages.images.geometry import Grid
from stages.models import files
from stages.models.card import Card
from stages.models.heads import IN_EVIDENCE, Head, HeadOutput, Shape, build_head, find_recipe
from stages.models.novelty import Bank, novelty
from stages.models.prediction import Prediction, name_answers
from stages.models.tasks import TASKS, Logits, scale
from stages.models.thresholds import Threshold, read_thresholds


class Inference(NamedTuple):
    output: HeadOutput
    probabilities: Float[Tensor, "batch class"]  # Calibrated.
    chosen: Bool[Tensor, "batch class"]  # The labels that are given, after any thresholds.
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
        self.thresholds: list[Threshold] = []

    def forward(
        self, tokens: Float[Tensor, "batch patch width"], cls: Float[Tensor, "batch width"]
    ) -> Inference:
        head, card = self.head, self.card
        output = head(tokens, cls)
        if card.encoding.gate:  # Whatever the head makes of them, these patches reached it.
            output = output._replace(evidence=gate.passed(tokens).float())
        probabilities = self.calibrated(output.logits)
        chosen = self.choose(probabilities)
        novel = novelty(self.bank(head.describe(output, cls)), head.task.certainty(probabilities))
        # An answer of "nothing here" has no evidence, and is the one answer that needs none.
        has_finding = (chosen & ~head.clean).any(1)
        unfounded = has_finding & (output.evidence.amax(1) <= IN_EVIDENCE)
        least = 0.0 if self.thresholds else card.evidence_threshold  # The user's own line rules.
        is_shown = has_finding & ((probabilities * ~head.clean).amax(1) >= least)
        output = output._replace(evidence=output.evidence * is_shown[:, None])
        unsure = unfounded | (novel > card.novelty_threshold)
        return Inference(output, probabilities, chosen, novel, unsure, tokens)

    def calibrated(self, logits: Logits) -> Float[Tensor, "*batch class"]:
        return self.head.task.activate(self.scaled(logits))

    def scaled(self, logits: Logits) -> Logits:
        return scale(logits, self.card.temperature, self.card.bias)

    def choose(self, probabilities: Float[Tensor, "batch class"]) -> Bool[Tensor, "batch class"]:
        chosen = self.head.task.choose(probabilities)
        for each in self.thresholds:
            members = self.members(each.classes).to(probabilities.device)
            is_flagged = self.head.task.any_of(probabilities, members) >= each.threshold
            chosen = self.head.task.overrule(chosen, probabilities, members, is_flagged[:, None])
        return chosen

    def members(self, names: Container[str]) -> Bool[Tensor, " class"]:
        return torch.tensor([name in names for name in self.card.classes])

    def heatmaps(
        self, inference: Inference, labels: Int[Tensor, "batch label"] | None = None
    ) -> Float[Tensor, "batch label patch"]:
        """Where each image supports some labels: by default, its best class that is not clean.

        They fade as the image is more surely clean, and then show only where it came nearest to
        a finding.
        """
        clean = self.head.clean
        if labels is None:
            labels = self._preference(inference).masked_fill(clean, -1).argmax(1, keepdim=True)
        strength = (inference.probabilities * ~clean).sum(1).clamp(1e-6, 1.0)
        if self.thresholds:
            strength = strength.maximum((inference.chosen & ~clean).any(1).float())
        return strength[:, None, None] * self.head.heatmaps(
            inference.tokens, inference.output, labels
        )

    @torch.no_grad()
    def heatmap(self, inference: Inference) -> Float[Tensor, "batch patch"]:
        """Where each image supports its answer: with several labels, any of them."""
        n_found = (inference.chosen & ~self.head.clean).sum(1, keepdim=True).clamp_min(1)
        ranked = (
            self._preference(inference).masked_fill(self.head.clean, -1).topk(int(n_found.max()))
        )
        is_given = torch.arange(int(n_found.max()), device=self.device) < n_found
        return (self.heatmaps(inference, ranked.indices) * is_given[..., None]).amax(1)

    @staticmethod
    def _preference(inference: Inference) -> Float[Tensor, "batch class"]:
        """Above 0. It ranks the chosen classes first, and is finer than a probability near 0."""
        logits = inference.output.logits
        spread = logits - logits.amin(1, keepdim=True)
        return spread + (1 + spread.amax(1, keepdim=True)) * inference.chosen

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
        self, inference: Inference, paths: Sequence[str | None], top_k: int
    ) -> list[Prediction]:
        _, probabilities, chosen, novel, unsure, _ = inference
        return name_answers(self.card.classes, paths, probabilities, chosen, novel, unsure, top_k)

    def open_features(self, location: str | Path | None = None) -> Features:
        """Open the model's own cache, or another, if its tokens are of the kind it learnt from."""
        features = Features(location or self.card.features)
        ours, theirs = self.card.encoding, features.encoding
        if field := ours.differs_from(theirs):
            needed, found = (f"{getattr(each, field)!s:.60}" for each in (ours, theirs))
            raise PipelineError(
                f"The model needs features made with {field} {needed}, and {features.location} "
                f"has {found}. Embed the photos with the model's settings."
            )
        check_same_scaling(ours.pixel_range, theirs.pixel_range, features.location)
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
        record = {
            **asdict(self.card),
            "encoding": self.card.encoding.to_json(),
            "task": self.head.task.name,
            "shape": self.head.shape._asdict(),
            "recipe": asdict(self.head.recipe),
        }
        self.checksum = files.write(run, record, self.state_dict())

    @classmethod
    def load(cls, run: Path, device: torch.device, with_thresholds: bool = True) -> Self:
        record, state = files.read(run)
        recipe, shape, saved = (record.pop(key) for key in ("recipe", "shape", "checksum"))
        with torch.random.fork_rng(devices=[]):
            head = build_head(
                replace(find_recipe(recipe["head"], recipe["name"]), **recipe),
                Shape(**shape | {"grid": Grid(*shape["grid"])}),
                TASKS[record.pop("task")],
            )
        record["encoding"] = Encoding.from_json(record["encoding"])
        model = cls(head, Bank(state["bank.parts"]), Card(**record), state["trained_on"])
        model.load_state_dict(state)
        model.checksum = saved
        if with_thresholds:
            model.thresholds, chosen_for = read_thresholds(run)
            if model.thresholds and chosen_for != saved:
                raise PipelineError(
                    f"The thresholds in {run} were chosen for an earlier model. Run `pipeline "
                    "threshold` to choose them again, or with --clear to drop them."
                )
        return model.to(device).eval().requires_grad_(False)
