"""Why a model gave one photo its label."""

import io
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from PIL import Image

from stages.explain import figure
from stages.explain.exemplars import Exemplars
from stages.explain.figure import Part
from stages.explain.overlays import Scene
from stages.explain.parts import claims
from stages.explain.prediction import Prediction
from stages.fit_head.heads import Reading
from stages.fit_head.heads.comfe import PrototypeHead
from stages.fit_head.model import Model


@dataclass(frozen=True, eq=False)
class Explanation:
    """Maps are on the grid of patches of the view that the model saw."""

    prediction: Prediction
    parts: list[Part]  # Those that were found, by their say.
    maps: Float[np.ndarray, "row column part"] = field(repr=False)
    evidence: Float[np.ndarray, "row column"] = field(repr=False)
    scene: Scene = field(repr=False)

    def picture(self) -> Image.Image:
        size = self.scene.fitted(figure.PANEL)
        panels = {
            "Photo": self.scene.plain(size),
            "Parts": self.part_map(size),
            "Evidence": self.scene.with_evidence(torch.tensor(self.evidence).flatten(), size),
        }
        return figure.compose(self.prediction, panels, self.parts)

    def part_map(self, size: tuple[int, int]) -> Image.Image:
        """The photo at this width and height, with its parts in their colours."""
        maps, evidence = (torch.tensor(a).flatten(0, 1) for a in (self.maps, self.evidence))
        return self.scene.with_parts(maps, evidence, size)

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
        self, prediction: Prediction, scene: Scene, batch: Reading, row: int
    ) -> Explanation:
        reading = Reading(*(values[row].float().cpu() for values in batch))
        maps = reading.maps[:, : self.model.head.recipe.parts]
        claimed = claims(maps, reading.evidence)
        found = (claimed > 0).any(0).nonzero()[:, 0].tolist()
        parts = [
            self._part(part, reading, scene.close_up(claimed[:, part], part)) for part in found
        ]
        side = round(len(maps) ** 0.5)
        return Explanation(
            prediction,
            sorted(parts, key=lambda part: -part.say),
            maps.numpy().reshape(side, side, -1),
            reading.evidence.numpy().reshape(side, side),
            scene,
        )

    def _part(self, part: int, reading: Reading, close_up: Image.Image) -> Part:
        label, vector = int(reading.votes[part].argmax()), reading.vectors[part]
        similar = []
        if self.exemplars:
            similar = self.exemplars.nearest(vector.numpy(), label, part, figure.N_EXEMPLARS)
        return Part(
            number=part + 1,
            say=float(reading.say[part]),
            label=self.model.card.classes[label],
            vote=float(reading.votes[part, label]),
            prototype=self._prototype(vector, label),
            close_up=close_up,
            exemplars=similar,
        )

    def _prototype(self, vector: Float[torch.Tensor, " width"], label: int) -> int | None:
        """The class's nearest prototype that pruning left, counted from 1."""
        head = self.model.head
        if not isinstance(head, PrototypeHead):
            return None
        similarity = head.prototype_similarity(vector.to(head.kept.device)).cpu()
        if self.exemplars:
            similarity[torch.from_numpy(~self.exemplars.index.kept)] = -torch.inf
        return int(head.by_class(similarity)[label].argmax()) + 1
