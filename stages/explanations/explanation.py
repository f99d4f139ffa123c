"""Why a model gave one photo its label."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from stages.explanations import figure
from stages.explanations.effects import logits_without
from stages.explanations.exemplars import Exemplars
from stages.explanations.figure import Contrast, Panel, Part
from stages.explanations.overlays import FramedPhoto
from stages.explanations.parts import claims, found
from stages.explanations.reading import Reading, isolated
from stages.models.heads import HeadOutput
from stages.models.model import Inference, Model
from stages.models.network import Network
from stages.models.prediction import TOP_K, Prediction

MAX_HEATMAPS = 7  # In a picture.
MIN_LEAD = figure.MIN_SAY
PARTS_LEGEND = "Each number is a part. Grey is background."
HEAT_LEGEND = "Warmer places look more like the class."
MEASURED_LEGEND = "Hiding a warmer part lowers the answer more."
SPARE_LEGEND = "Hiding any one part does not lower the answer. "
OUTLINE_LEGEND = " The blue line encloses what the model took as evidence."
CLEAN_LEGEND = "Nothing was found. Any warm place is only where the model came nearest to it."
FAINT_LEGEND = " No evidence is marked, because some clean photos score as high as this one."
CROP_LEGEND = "The model did not see the pale margins."


@dataclass(frozen=True, eq=False)
class Explanation:
    """`maps` and `evidence` are on the patches of the view. Heatmaps span the whole photo."""

    prediction: Prediction
    parts: list[Part]  # Those that were found, the one with most say first.
    contrast: Contrast | None  # None if no one part tells the answer from its rival.
    maps: Float[np.ndarray, "row column part"] = field(repr=False)
    evidence: Float[np.ndarray, "row column"] = field(repr=False)
    framed: FramedPhoto = field(repr=False)
    support: Float[Tensor, " patch"] = field(repr=False)
    by_label: dict[str, Float[Tensor, " patch"]] = field(repr=False)
    reading: Reading = field(repr=False)
    filed_under: str | None = field(repr=False)  # The class that the photo's folder is named for.
    is_measured: bool = field(repr=False)  # Whether the heatmap was sought by hiding parts.

    @cached_property
    def heatmap(self) -> Float[np.ndarray, "y x"]:
        """Where this photo supports this answer, from 0 to 1."""
        return self.framed.over_photo(self.support)

    @cached_property
    def heatmaps(self) -> dict[str, Float[np.ndarray, "y x"]]:
        """The same for each label that was found."""
        return {name: self.framed.over_photo(values) for name, values in self.by_label.items()}

    @property
    def telling_parts(self) -> list[Part]:
        """Those worth a close-up. A lone part that spans several labels' findings shows none."""
        return [] if self.maps.shape[2] == 1 and len(self.by_label) > 1 else self.parts

    def picture(self, label: str | Sequence[str] | None = None) -> Image.Image:
        """`label` is the true one, or ones. By default, a folder with a class's name gives it."""
        width, height = self.framed.size
        most = figure.WIDE_PANEL if width >= figure.WIDE_FROM * height else figure.PANEL
        return figure.compose(
            Path(self.prediction.path or "").name,
            self.reading,
            self._truth(label),
            self.panels(self.framed.fitted(most)),
            self.telling_parts,
            self.prediction.labels,
            self.contrast if self.telling_parts else None,
        )

    def panels(self, size: tuple[int, int]) -> list[Panel]:
        """The photo and its maps, each at this width and height."""
        framed, evidence = self.framed, torch.tensor(self.evidence).flatten()
        panels = [Panel("Photo", framed.plain(size), CROP_LEGEND if framed.is_cropped else "")]
        has_part_map = self.maps.shape[2] > 1 and bool(self.parts)
        if has_part_map:
            panels.append(Panel("Parts", self.part_map(size), PARTS_LEGEND))
        if not self.by_label:
            heat = framed.with_heat(self.support, evidence, size)
            return [*panels, Panel("Nearest to a finding", heat, CLEAN_LEGEND)]
        is_outlined = bool(self.telling_parts) and not has_part_map
        legend = HEAT_LEGEND + OUTLINE_LEGEND * is_outlined
        if self.is_measured:
            legend = MEASURED_LEGEND if figure.any_is_missed(self.parts) else SPARE_LEGEND + legend
        if not self.evidence.any():
            legend += FAINT_LEGEND
        if len(self.by_label) > MAX_HEATMAPS:
            legend += f" The surest {MAX_HEATMAPS} of {len(self.by_label)} labels are shown."
        for name, values in list(self.by_label.items())[:MAX_HEATMAPS]:
            title = f"For {isolated(name)}" if len(self.by_label) > 1 else "Support for the answer"
            heat = framed.with_heat(values, evidence * is_outlined, size)
            panels.append(Panel(title, heat, legend))
        return panels

    def part_map(self, size: tuple[int, int]) -> Image.Image:
        """The photo at this width and height, with its parts in their colours."""
        maps, evidence = (torch.tensor(a).flatten(0, 1) for a in (self.maps, self.evidence))
        return self.framed.with_parts(maps, evidence, size)

    def save(self, path: str | Path, label: str | Sequence[str] | None = None) -> None:
        self.picture(label).save(path)

    def _truth(self, label: str | Sequence[str] | None) -> tuple[str, bool] | None:
        """A sentence on the true label, if it is known, and whether the answer agrees."""
        if label is not None:
            names = [label] if isinstance(label, str) else label
            listed = ", ".join(map(isolated, names)) or "none"
            return f"True label: {listed}", set(names) == set(self.prediction.labels)
        if self.filed_under is not None:
            words = f"Label, by its folder: {isolated(self.filed_under)}"
            return words, self.filed_under in self.prediction.labels
        return None

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.picture().save(png, "PNG")
        return png.getvalue()


@dataclass(frozen=True)
class Explainer:
    network: Network
    exemplars: Exemplars | None

    @property
    def model(self) -> Model:
        return self.network.model

    @property
    def measures_heatmaps(self) -> bool:
        return self.model.head.n_parts > 1 and not self.model.head.has_exact_heatmaps

    @torch.no_grad()
    def __call__(
        self,
        prediction: Prediction,
        framed: FramedPhoto,
        batch: Inference,
        row: int,
        versus: str | None = None,
        measure: bool = True,
    ) -> Explanation:
        """Unless asked to `measure`, it spares the backbone, and leaves every say at 0."""
        model, inference = self.model, batch.rows(slice(row, row + 1))
        head, classes = model.head, model.card.classes
        output = HeadOutput(*(values[0].float().cpu() for values in inference.output))
        (ranked,) = model.predictions(inference, [None], TOP_K)  # The caller may list fewer.
        given = [n for n in map(classes.index, prediction.labels) if not head.clean[n]]
        maps = output.maps[:, : head.n_parts]
        claimed, numbers = claims(maps, output.evidence), found(maps, output.evidence)
        without, shares = output.logits.expand(len(numbers), -1), torch.zeros(len(numbers))
        if numbers and measure:
            without, shares = logits_without(
                self.network, framed.picture, claimed[:, numbers].T > 0
            )
        whole, without = model.scaled(output.logits), model.scaled(without)

        def say(label: int) -> Float[Tensor, " part"]:
            return shares * (head.task.log_odds(whole, label) - head.task.log_odds(without, label))

        answer = classes.index(prediction.label)
        parts = [
            self._part(number, float(value), output, framed.close_up(claimed[:, number], number))
            for number, value in zip(numbers, say(answer), strict=True)
        ]
        is_measured = bool(measure and numbers and given) and self.measures_heatmaps
        if is_measured and figure.any_is_missed(parts):
            says = torch.stack([say(label) for label in given]).clamp_min(0)
            each = says / says.amax(1, keepdim=True).clamp_min(1e-6) @ maps[:, numbers].T
        else:
            asked = torch.tensor([given], dtype=torch.long, device=model.device)
            each = model.heatmaps(inference, asked)[0].cpu()
        rivals = [
            name for name in (versus, *ranked.top_labels) if name and name not in prediction.labels
        ]
        contrast = None
        if parts and rivals:
            falls = shares[:, None] * (whole - without)
            contrast = self._contrast(answer, classes.index(rivals[0]), parts, falls, output)
        folder = Path(prediction.path).absolute().parent.name if prediction.path else None
        return Explanation(
            prediction,
            sorted(parts, key=lambda part: -part.say),
            contrast,
            maps.numpy().reshape(*framed.grid, -1),
            output.evidence.numpy().reshape(framed.grid),
            framed,
            each.amax(0) if given else model.heatmap(inference)[0].cpu(),
            {classes[n]: values for n, values in zip(given, each, strict=True)},
            Reading.of(ranked, model),
            folder if folder in classes else None,
            is_measured,
        )

    def _contrast(
        self,
        answer: int,
        rival: int,
        parts: list[Part],
        falls: Float[Tensor, "part class"],
        output: HeadOutput,
    ) -> Contrast | None:
        """Hiding a part that both share also costs the answer its lead, but over every class."""
        leads, rest = falls[:, answer] - falls[:, rival], falls.shape[1] - 2
        if rest:
            of_the_rest = (falls.sum(1) - falls[:, answer] - falls[:, rival]) / rest
            leads = leads.minimum(of_the_rest - falls[:, rival])
        if leads.max() < MIN_LEAD:
            return None
        part, classes = parts[int(leads.argmax())], self.model.card.classes
        ours, theirs = (
            self._like(part.number - 1, output, label, figure.N_CONTRASTED)
            for label in (answer, rival)
        )
        return Contrast(classes[answer], classes[rival], part, float(leads.max()), ours, theirs)

    def _like(self, part: int, output: HeadOutput, label: int, most: int) -> list[Image.Image]:
        vector = output.vectors[part].numpy()
        return self.exemplars.nearest(vector, label, part, most) if self.exemplars else []

    def _part(self, part: int, say: float, output: HeadOutput, close_up: Image.Image) -> Part:
        findings = output.votes[part] * ~self.model.head.clean.cpu()  # A part is never "nothing".
        label, vector = int(findings.argmax()), output.vectors[part]
        return Part(
            number=part + 1,
            say=say,
            label=self.model.card.classes[label],
            vote=float(output.votes[part, label]),
            prototype=self._prototype(vector, label),
            close_up=close_up,
            exemplars=self._like(part, output, label, figure.N_EXEMPLARS),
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
