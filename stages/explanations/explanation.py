"""Why a model gave one photo its label."""

import io
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from stages.explanations import figure
from stages.explanations.exemplars import Exemplars
from stages.explanations.figure import Part
from stages.explanations.overlays import FramedPhoto
from stages.explanations.parts import claims
from stages.models.heads import HeadOutput
from stages.models.model import Inference, Model
from stages.models.prediction import Prediction

MAX_HEATMAPS = 7  # In a picture.


@dataclass(frozen=True, eq=False)
class Explanation:
    """`maps` and `evidence` are on the patches of the view. Heatmaps span the whole photo."""

    prediction: Prediction
    parts: list[Part]  # Those that were found, the weightiest first.
    maps: Float[np.ndarray, "row column part"] = field(repr=False)
    evidence: Float[np.ndarray, "row column"] = field(repr=False)
    framed: FramedPhoto = field(repr=False)
    support: Float[Tensor, " patch"] = field(repr=False)
    by_label: dict[str, Float[Tensor, " patch"]] = field(repr=False)

    @cached_property
    def heatmap(self) -> Float[np.ndarray, "y x"]:
        """Where this photo supports this answer, from 0 to 1."""
        return self.framed.over_photo(self.support)

    @cached_property
    def heatmaps(self) -> dict[str, Float[np.ndarray, "y x"]]:
        """The same for each label that was found."""
        return {name: self.framed.over_photo(values) for name, values in self.by_label.items()}

    def picture(self) -> Image.Image:
        size = self.framed.fitted(figure.PANEL)
        panels = {"Photo": self.framed.plain(size)}
        if self.maps.shape[2] > 1:
            panels["Parts"] = self.part_map(size)
        else:
            panels["Evidence"] = self.framed.with_evidence(
                torch.tensor(self.evidence).flatten(), size
            )
        for name, values in list(self.by_label.items())[:MAX_HEATMAPS]:
            panels[f"Support for {name}"] = self.framed.with_heat(values, size)
        if not self.by_label:
            panels["Nearest to a finding"] = self.framed.with_heat(self.support, size)
        return figure.compose(self.prediction, panels, self.parts)

    def part_map(self, size: tuple[int, int]) -> Image.Image:
        """The photo at this width and height, with its parts in their colours."""
        maps, evidence = (torch.tensor(a).flatten(0, 1) for a in (self.maps, self.evidence))
        return self.framed.with_parts(maps, evidence, size)

    def save(self, path: str | Path) -> None:
        self.picture().save(path)

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.picture().save(png, "PNG")
        return png.getvalue()


@dataclass(frozen=True)
class Explainer:
    model: Model
    exemplars: Exemplars | None

    @torch.no_grad()
    def __call__(
        self, prediction: Prediction, framed: FramedPhoto, batch: Inference, row: int
    ) -> Explanation:
        inference, classes = batch.rows(slice(row, row + 1)), self.model.card.classes
        output = HeadOutput(*(values[0].float().cpu() for values in inference.output))
        found_labels = [
            n for n in map(classes.index, prediction.labels) if not self.model.head.clean[n]
        ]
        each = self.model.heatmaps(
            inference, torch.tensor([found_labels], device=self.model.device).long()
        )
        maps = output.maps[:, : self.model.head.n_parts]
        claimed = claims(maps, output.evidence)
        found = (claimed > 0).any(0).nonzero()[:, 0].tolist()
        parts = [
            self._part(part, output, framed.close_up(claimed[:, part], part)) for part in found
        ]
        return Explanation(
            prediction,
            sorted(parts, key=lambda part: -part.say),
            maps.numpy().reshape(*framed.grid, -1),
            output.evidence.numpy().reshape(framed.grid),
            framed,
            self.model.heatmap(inference)[0].cpu(),
            {classes[n]: values for n, values in zip(found_labels, each[0].cpu(), strict=True)},
        )

    def _part(self, part: int, output: HeadOutput, close_up: Image.Image) -> Part:
        findings = output.votes[part] * ~self.model.head.clean.cpu()  # A part is never "nothing".
        label, vector = int(findings.argmax()), output.vectors[part]
        similar = []
        if self.exemplars:
            similar = self.exemplars.nearest(vector.numpy(), label, part, figure.N_EXEMPLARS)
        return Part(
            number=part + 1,
            say=float(output.weights[part]),
            label=self.model.card.classes[label],
            vote=float(output.votes[part, label]),
            prototype=self._prototype(vector, label),
            close_up=close_up,
            exemplars=similar,
        )

    def _prototype(self, vector: Float[torch.Tensor, " width"], label: int) -> int | None:
        """The class's nearest prototype that pruning left, counted from 1."""
        head = self.model.head
        if not head.prototypes_per_class:
            return None
        similarity = head.prototype_similarity(vector.to(head.kept.device)).cpu()
        if self.exemplars:
            similarity[torch.from_numpy(~self.exemplars.index.kept)] = -torch.inf
        return int(head.by_class(similarity)[label].argmax()) + 1
