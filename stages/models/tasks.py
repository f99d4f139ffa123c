"""One label to a photo, or several. A task owns all that differs between them."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional as F

from stages.data.features import Features
from stages.models.metrics import Answers, average_precision
from stages.models.prediction import TOP_K

Logits = Float[Tensor, "*batch class"]
Targets = Float[Tensor, "*batch class"]  # 1 for each of an image's labels.
Metrics = dict[str, float]


def scale(logits: Logits, temperature: float = 1.0, bias: float = 0.0) -> Logits:
    """Apply what `Task.calibrate` found."""
    return logits / temperature + bias


class Task(ABC):
    name: str
    columns: tuple[str, ...] = ()  # The fields of a `Prediction` that only this task's tables show.
    min_classes: int
    has_map_for_each_label = False
    labels_compete = True  # If so, a threshold for one changes what the others get.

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
    def doubt(self, probabilities: Float[Tensor, "batch class"]) -> Float[Tensor, " batch"]:
        """1 where some decision is a toss-up, and 0 where all are certain."""

    @abstractmethod
    def calibrate(self, logits: Logits, targets: Targets) -> dict[str, float]:
        """The `temperature`, and any `bias`, that minimise the log loss on held-out images."""

    @abstractmethod
    def log_odds(self, logits: Logits, label: int) -> Float[Tensor, "*batch"]: ...

    @abstractmethod
    def any_of(
        self, probabilities: Float[Tensor, "batch class"], members: Bool[Tensor, " class"]
    ) -> Float[Tensor, " batch"]:
        """The score that a threshold for some classes applies to."""

    @abstractmethod
    def overrule(
        self,
        chosen: Bool[Tensor, "batch class"],
        probabilities: Float[Tensor, "batch class"],
        members: Bool[Tensor, " class"],
        is_flagged: Bool[Tensor, "batch 1"],
    ) -> Bool[Tensor, "batch class"]:
        """Give the flagged images one of the `members`, and the others none of them."""

    @abstractmethod
    def decisions(
        self, answers: Answers
    ) -> tuple[Float[np.ndarray, " item"], Bool[np.ndarray, " item"]]:
        """The probabilities that calibration is judged on, and whether each came true."""

    @abstractmethod
    def metrics(self, answers: Answers) -> tuple[Metrics, dict[int, float]]:
        """Its own percentages: over all images, and one for each class that has any."""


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

    def doubt(self, probabilities: Tensor) -> Tensor:
        return 1 + probabilities.topk(2).values.diff()[:, 0]

    def calibrate(self, logits: Logits, targets: Targets) -> dict[str, float]:
        """Targets allow for one unseen error, so that few images claim little."""
        from scipy.optimize import minimize_scalar

        runner_up = self.choose(logits.masked_fill(targets > 0, -torch.inf))
        soft = targets.lerp(runner_up.float(), 1 / (len(targets) + 2))

        def loss(log_temperature: float) -> float:
            return float(self.loss(logits.double() / np.exp(log_temperature), soft).mean())

        best = minimize_scalar(loss, bounds=(-5, 5), method="bounded").x
        return {"temperature": float(np.exp(best))}

    def log_odds(self, logits: Logits, label: int) -> Tensor:
        others = torch.cat([logits[..., :label], logits[..., label + 1 :]], -1)
        return logits[..., label] - others.logsumexp(-1)

    def any_of(self, probabilities: Tensor, members: Tensor) -> Tensor:
        return (probabilities * members).sum(1)

    def overrule(
        self, chosen: Tensor, probabilities: Tensor, members: Tensor, is_flagged: Tensor
    ) -> Tensor:
        return _best(probabilities, members == is_flagged)

    def decisions(self, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
        return answers.probabilities[answers.chosen], answers.truth[answers.chosen]

    def metrics(self, answers: Answers) -> tuple[Metrics, dict[int, float]]:
        probabilities, truth, is_right = answers.probabilities, answers.truth, answers.is_right
        by_class = {c: 100 * is_right[truth[:, c]].mean() for c in answers.tested}
        found = {"top1": 100 * is_right.mean()}
        if truth.shape[1] > TOP_K:
            n_ahead = (probabilities > probabilities[truth][:, None]).sum(1)
            found["top5"] = 100 * (n_ahead < TOP_K).mean()
        return found | {"mean_class_accuracy": np.mean(list(by_class.values()))}, by_class


class SeveralLabels(Task):
    name, min_classes, columns = "several", 1, ("labels",)
    has_map_for_each_label, labels_compete = True, False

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

    def doubt(self, probabilities: Tensor) -> Tensor:
        return 2 * (1 - self.certainty(probabilities))

    def calibrate(self, logits: Logits, targets: Targets) -> dict[str, float]:
        """Platt's scaling, whose targets allow for one unseen error on each side."""
        from scipy.optimize import minimize

        n_present, n_absent = targets.sum(), (1 - targets).sum()
        soft = torch.where(targets > 0, (n_present + 1) / (n_present + 2), 1 / (n_absent + 2))

        def loss(x: np.ndarray) -> float:
            return float(self.loss(logits.double() / np.exp(x[0]) + x[1], soft).mean())

        log_temperature, bias = minimize(loss, [0, 0], bounds=[(-5, 5), (-50, 50)]).x
        return {"temperature": float(np.exp(log_temperature)), "bias": float(bias)}

    def log_odds(self, logits: Logits, label: int) -> Tensor:
        return logits[..., label]

    def any_of(self, probabilities: Tensor, members: Tensor) -> Tensor:
        return (probabilities * members).amax(1)

    def overrule(
        self, chosen: Tensor, probabilities: Tensor, members: Tensor, is_flagged: Tensor
    ) -> Tensor:
        return (chosen | _best(probabilities, members)) & (is_flagged | ~members)

    def decisions(self, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
        return answers.probabilities.ravel(), answers.truth.ravel()

    def metrics(self, answers: Answers) -> tuple[Metrics, dict[int, float]]:
        scores, truth = answers.probabilities, answers.truth
        by_class = {c: average_precision(scores[:, c], truth[:, c]) for c in answers.tested}
        ranking = {"mean_ap": float(np.mean(list(by_class.values())))} if by_class else {}
        return ranking | {"exact_match": 100 * answers.is_right.mean()}, by_class


def _best(
    probabilities: Float[Tensor, "batch class"], allowed: Bool[Tensor, "*#batch class"]
) -> Bool[Tensor, "batch class"]:
    best = probabilities.where(allowed, -1).argmax(1, keepdim=True)
    return best == torch.arange(probabilities.shape[1], device=best.device)


TASKS: dict[str, Task] = {task.name: task for task in (SingleLabel(), SeveralLabels())}


def task_of(features: Features) -> Task:
    return TASKS[SeveralLabels.name if features.has_several_labels else SingleLabel.name]
