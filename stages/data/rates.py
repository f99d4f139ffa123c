"""How often something happened, how surely that is known, and how often it would by chance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Int

CONFIDENCE = 0.95
TAIL = (1 - CONFIDENCE) / 2

Answers = Int[np.ndarray, " photo"]
LabelSets = Int[np.ndarray, "photo most"]  # Padded with -1.
Outcomes = Bool[np.ndarray, " photo"]


@dataclass(frozen=True)
class Rate:
    hits: int
    n_trials: int
    chance: float

    @classmethod
    def of(cls, outcomes: Outcomes, chance: float) -> Self:
        return cls(int(outcomes.sum()), len(outcomes), float(chance))

    @classmethod
    def accuracy(cls, answers: Answers, label_sets: LabelSets) -> Self:
        """Chance is what the same answers would score if they were shuffled among the photos."""
        counts = np.bincount(label_sets[label_sets >= 0], minlength=answers.max() + 1)
        return cls.of(is_among(answers, label_sets), counts[answers].mean() / len(answers))

    @property
    def value(self) -> float:
        return self.hits / self.n_trials

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Wilson's interval, which keeps a width at 0% and 100%."""
        from scipy.stats import binomtest

        low, high = binomtest(self.hits, self.n_trials).proportion_ci(CONFIDENCE, "wilson")
        return float(low), float(high)

    @property
    def skill(self) -> float:
        """The rate rescaled so that chance is 0 and 100% is 1. For accuracy: Cohen's kappa."""
        return self._as_skill(self.value)

    @property
    def skill_interval(self) -> tuple[float, float]:
        return self._as_skill(self.interval[0]), self._as_skill(self.interval[1])

    @property
    def beats_chance(self) -> bool:
        return self.skill_interval[0] > 0

    @property
    def p_value(self) -> float:
        """The probability of so many hits by chance."""
        from scipy.stats import binom

        return float(binom.sf(self.hits - 1, self.n_trials, self.chance))

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:.0%} ({100 * low:.0f} to {100 * high:.0f}; chance {self.chance:.0%})"

    def _as_skill(self, share: float) -> float:
        return max(-1.0, (share - self.chance) / (1 - self.chance)) if self.chance < 1 else 0.0


def is_among(answers: Answers, label_sets: LabelSets) -> Outcomes:
    return (label_sets == answers[:, None]).any(1)


def is_more_often(first: Outcomes, second: Outcomes) -> bool:
    """McNemar's exact test, of two outcomes on the same photos."""
    from scipy.stats import binom

    return bool(binom.cdf((second & ~first).sum(), (first != second).sum(), 0.5) < TAIL)
