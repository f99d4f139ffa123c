"""Why a model gave one photo its label."""

import io
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from PIL import Image

from stages.explanations import figure
from stages.explanations.exemplars import Exemplars
from stages.explanations.figure import Part
from stages.explanations.overlays import FramedPhoto
from stages.explanations.parts import claims
from stages.models.heads import HeadOutput
from stages.models.model import Model
from stages.models.prediction import Prediction


@dataclass(frozen=True, eq=False)
class Explanation:
    """Maps are on the grid of patches of the view that the model saw."""

    prediction: Prediction
    parts: list[Part]  # Those that were found, by their say.
    maps: Float[np.ndarray, "row column part"] = field(repr=False)
    evidence: Float[np.ndarray, "row column"] = field(repr=False)
    framed: FramedPhoto = field(repr=False)

    def picture(self) -> Image.Image:
        size = self.framed.fitted(figure.PANEL)
        panels = {
            "Photo": self.framed.plain(size),
            "Parts": self.part_map(size),
            "Evidence": self.framed.with_evidence(torch.tensor(self.evidence).flatten(), size),
        }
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

    def __call__(
        self, prediction: Prediction, framed: FramedPhoto, batch: HeadOutput, row: int
    ) -> Explanation:
        output = HeadOutput(*(values[row].float().cpu() for values in batch))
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
        )

    def _part(self, part: int, output: HeadOutput, close_up: Image.Image) -> Part:
        label, vector = int(output.votes[part].argmax()), output.vectors[part]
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
