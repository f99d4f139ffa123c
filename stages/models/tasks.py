"""One label to a photo, or several. A task owns all that differs between them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional as F

from stages.data.features import Features
from stages.models import metrics
from stages.models.prediction import TOP_K, Prediction

Logits = Float[Tensor, "*batch class"]
Targets = Float[Tensor, "*batch class"]  # 1 for each of an image's labels.
Metrics = dict[str, float]


class Task(ABC):
    name: str
    columns: tuple[str, ...] = ()  # The fields of a `Prediction` that only this task's tables show.
    min_classes: int
    has_map_for_each_label = False

    @staticmethod
    def targets(label_sets: Int[Tensor, "batch most"], n_classes: int) -> Targets:
        classes = torch.arange(n_classes, device=label_sets.device)
        return (label_sets[..., None] == classes).any(1).float()

    @abstractmethod
    def loss(self, logits: Logits, targets: Targets, smoothing: float = 0.0) -> Tensor:
        """One value for each row of logits."""

    @abstractmethod
    def offsets(self, frequencies: Float[Tensor, " class"]) -> Float[Tensor, " class"]:
        """Added to the logits in training, so that they do not learn to favour common classes."""

    @abstractmethod
    def combine(self, findings: Logits, votes: Logits, clean: Bool[Tensor, " class"]) -> Logits:
        """Logits from each class's best patches, and from parts' votes on which class it is."""

    @abstractmethod
    def activate(self, logits: Logits) -> Float[Tensor, "*batch class"]:
        """Probabilities."""

    @abstractmethod
    def choose(self, probabilities: Float[Tensor, "batch class"]) -> Bool[Tensor, "batch class"]:
        """The labels that each image is given."""

    @abstractmethod
    def certainty(self, probabilities: Float[Tensor, "batch class"]) -> Float[Tensor, " batch"]:
        """The probability of the least sure of the decisions that `choose` makes."""

    @abstractmethod
    def calibrate(self, logits: Logits, targets: Targets) -> dict[str, float]:
        """The `temperature`, and any `bias`, that minimise the log loss on held-out images."""

    @abstractmethod
    def n_ranked(self, n_classes: int) -> int:
        """How many of each image's best classes `metrics` needs."""

    @abstractmethod
    def metrics(
        self, found: Sequence[Prediction], truths: Sequence[list[str]]
    ) -> tuple[Metrics, Metrics]:
        """Percentages: over all images, and one for each class."""


class SingleLabel(Task):
    name, min_classes = "single", 2

    def loss(self, logits: Logits, targets: Targets, smoothing: float = 0.0) -> Tensor:
        smoothed = targets * (1 - smoothing) + smoothing / logits.shape[-1]
        return -(smoothed * logits.log_softmax(-1)).sum(-1)

    def offsets(self, frequencies: Tensor) -> Tensor:
        return (frequencies / frequencies.mean()).log()

    def combine(self, findings: Logits, votes: Logits, clean: Tensor) -> Logits:
        """Votes decide between findings, not whether there is one. The clean class stays at 0."""
        handicaps = votes - votes.masked_fill(clean, -1e4).amax(-1, keepdim=True)
        return (findings + handicaps).masked_fill(clean, 0)

    def activate(self, logits: Logits) -> Tensor:
        return logits.softmax(-1)

    def choose(self, probabilities: Tensor) -> Tensor:
        return self.targets(probabilities.argmax(1, keepdim=True), probabilities.shape[1]) > 0

    def certainty(self, probabilities: Tensor) -> Tensor:
        return probabilities.amax(1)

    def calibrate(self, logits: Logits, targets: Targets) -> dict[str, float]:
        """Targets allow for one unseen error, so that few images claim little."""
        from scipy.optimize import minimize_scalar

        runner_up = self.choose(logits.masked_fill(targets > 0, -torch.inf))
        soft = targets.lerp(runner_up.float(), 1 / (len(targets) + 2))

        def loss(log_temperature: float) -> float:
            return float(self.loss(logits.double() / np.exp(log_temperature), soft).mean())

        best = minimize_scalar(loss, bounds=(-5, 5), method="bounded").x
        return {"temperature": float(np.exp(best))}

    def n_ranked(self, n_classes: int) -> int:
        return TOP_K

    def metrics(
        self, found: Sequence[Prediction], truths: Sequence[list[str]]
    ) -> tuple[Metrics, Metrics]:
        pairs = list(zip(found, truths, strict=True))
        hits = defaultdict(list)
        for row, (label,) in pairs:
            hits[label].append(row.label == label)
        by_class = {label: 100 * float(np.mean(hits[label])) for label in sorted(hits)}
        correct = np.array([row.labels == truth for row, truth in pairs])
        return {
            "top1": 100 * correct.mean(),
            "top5": 100 * float(np.mean([label in row.top_labels for row, (label,) in pairs])),
            "mean_class_accuracy": float(np.mean(list(by_class.values()))),
            "ece": metrics.calibration_error(np.array([r.confidence for r in found]), correct),
        }, by_class


class SeveralLabels(Task):
    name, min_classes, columns = "several", 1, ("labels",)
    has_map_for_each_label = True

    def loss(self, logits: Logits, targets: Targets, smoothing: float = 0.0) -> Tensor:
        """Smoothing takes as much from each label as it does with one label."""
        smoothed = targets * (1 - smoothing) + smoothing / max(2, logits.shape[-1])
        return (F.softplus(logits) - smoothed * logits).sum(-1)

    def offsets(self, frequencies: Tensor) -> Tensor:
        return torch.zeros_like(frequencies)  # Labels do not compete.

    def combine(self, findings: Logits, votes: Logits, clean: Tensor) -> Logits:
        """There is nothing to vote on. A clean label gains what the strongest finding lacks."""
        return torch.where(
            clean, -findings.masked_fill(clean, -1e4).amax(-1, keepdim=True), findings
        )

    def activate(self, logits: Logits) -> Tensor:
        return logits.sigmoid()

    def choose(self, probabilities: Tensor) -> Tensor:
        return probabilities > 0.5

    def certainty(self, probabilities: Tensor) -> Tensor:
        return 0.5 + (probabilities - 0.5).abs().amin(1)

    def calibrate(self, logits: Logits, targets: Targets) -> dict[str, float]:
        """Platt's scaling, whose targets allow for one unseen error on each side."""
        from scipy.optimize import minimize

        n_present, n_absent = targets.sum(), (1 - targets).sum()
        soft = torch.where(targets > 0, (n_present + 1) / (n_present + 2), 1 / (n_absent + 2))

        def loss(x: np.ndarray) -> float:
            return float(self.loss(logits.double() / np.exp(x[0]) + x[1], soft).mean())

        log_temperature, bias = minimize(loss, [0, 0], bounds=[(-5, 5), (-50, 50)]).x
        return {"temperature": float(np.exp(log_temperature)), "bias": float(bias)}

    def n_ranked(self, n_classes: int) -> int:
        return n_classes

    def metrics(
        self, found: Sequence[Prediction], truths: Sequence[list[str]]
    ) -> tuple[Metrics, Metrics]:
        names = sorted(found[0].top_labels)
        scores = np.array([np.array(r.top_confidences)[np.argsort(r.top_labels)] for r in found])
        true = np.array([np.isin(names, truth) for truth in truths])
        given = np.array([np.isin(names, row.labels) for row in found])
        tested = np.flatnonzero(true.any(0))
        by_class = {names[c]: metrics.average_precision(scores[:, c], true[:, c]) for c in tested}
        f1 = 2 * (given & true).sum(0)[tested] / (given.sum(0) + true.sum(0))[tested]
        ranking = {"mean_ap": np.mean(list(by_class.values())), "macro_f1": 100 * f1.mean()}
        return (ranking if by_class else {}) | {
            "exact_match": 100 * (given == true).all(1).mean(),
            "ece": metrics.calibration_error(scores.ravel(), true.ravel()),
        }, by_class


TASKS: dict[str, Task] = {task.name: task for task in (SingleLabel(), SeveralLabels())}


def task_of(features: Features) -> Task:
    return TASKS[SeveralLabels.name if features.has_several_labels else SingleLabel.name]
