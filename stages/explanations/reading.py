"""An answer in plain words, for the picture and the report alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

from stages.models.model import Model
from stages.models.prediction import Prediction

CLOSE = 0.2  # In probability, between an answer and its alternative.
N_RIVALS, RIVALS_FROM = 2, 0.005
CLOSE_CALL, UNSURE, OVERRULED = "Close call", "Unsure", "By threshold"


@dataclass(frozen=True)
class Reading:
    answer: str  # Each label given, with its probability.
    rivals: str  # The same for the next classes, if they have any chance.
    cautions: dict[str, str]  # Each with its reason.

    @classmethod
    def of(cls, prediction: Prediction, model: Model) -> Self:
        chances = dict(zip(prediction.top_labels, prediction.top_confidences, strict=True))

        def listed(names: Sequence[str]) -> str:
            return ", ".join(
                f"{isolated(name)} {_percent(chances[name])}" if name in chances else isolated(name)
                for name in names
            )

        rivals = [n for n in chances if n not in prediction.labels and chances[n] >= RIVALS_FROM]
        cautions = {}
        if contested := _contested(prediction, model):
            cautions[CLOSE_CALL] = f"It could easily have gone the other way: {listed(contested)}."
        if max(chances.values()) > prediction.confidence and model.thresholds:
            cautions[OVERRULED] = (
                "Another class is likelier, and the run's threshold picks this one."
            )
        if prediction.unsure:
            is_novel = prediction.novelty > model.card.novelty_threshold
            cautions[UNSURE] = (
                "This photo is unlike the training photos of any one class."
                if is_novel
                else "The model names a class, but no place shows it clearly."
            )
        return cls(listed(prediction.labels) or "No label", listed(rivals[:N_RIVALS]), cautions)


def isolated(name: str) -> str:
    """A name that runs from right to left then leaves the words around it in their order."""
    return name if name.isascii() else f"\u200e{name}\u200e"


def _contested(prediction: Prediction, model: Model) -> list[str]:
    """The classes whose fate changes if the chosen lose a little probability to the rest."""
    choose, chances = model.head.task.choose, torch.tensor([prediction.top_confidences])
    chosen = choose(chances)
    changes = choose(chances + CLOSE * (0.5 - chosen.float())) != chosen
    return [name for name, does in zip(prediction.top_labels, changes[0], strict=True) if does]


def _percent(probability: float) -> str:
    """Never 100%, which would promise more than any model can."""
    return ">99%" if probability >= 0.995 else f"{probability:.0%}"
