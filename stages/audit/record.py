"""What audit.json holds."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from cache.atomic import write_atomically
from stages.audit.advice import EMBED_AGAIN
from stages.audit.trials import Trials
from stages.audit.verdict import Verdict, judge
from stages.data.giveaways import Check
from stages.models.folder import AUDIT

WITH_SKILL = ("whole", "corners_kept")


@dataclass(frozen=True)
class Audit:
    verdict: Verdict
    findings: list[str]
    advice: list[str]
    figures: dict[str, float]  # These three are percentages.
    intervals: dict[str, list[float]]
    chance: dict[str, float]
    edits: list[dict[str, str]]
    n_photos: int
    checksum: str  # The model's.

    @classmethod
    def of(
        cls,
        trials: Trials,
        checks: Sequence[Check] | None,
        edits: list[dict[str, str]],
        checksum: str,
    ) -> Self:
        found = judge(trials, checks or ())
        advice = [sentence for finding in found for sentence in finding.advice]
        rates = trials.rates | {f"from_{check.trait}": check.rate for check in checks or ()}
        rows = {name: (rate.value, rate.interval, rate.chance) for name, rate in rates.items()}
        for name in WITH_SKILL:
            rows[f"{name}_skill"] = rates[name].skill, rates[name].skill_interval, 0.0
        figures = {name: row[0] for name, row in rows.items()} | trials.shares
        return cls(
            found[0].verdict,
            [finding.text for finding in found],
            list(dict.fromkeys([*advice, *(EMBED_AGAIN if checks is None else ())])),
            {name: _percent(value) for name, value in figures.items()},
            {name: [*map(_percent, row[1])] for name, row in rows.items()},
            {name: _percent(row[2]) for name, row in rows.items()},
            edits,
            rates["whole"].n_trials,
            checksum,
        )

    def save(self, run: Path) -> None:
        write_atomically(run / AUDIT, json.dumps(asdict(self), indent=1).encode() + b"\n")


def _percent(share: float) -> float:
    return round(100 * share, 1)
