"""Where a run draws the line for a class, and the promise that put it there."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from cache.atomic import write_atomically
from cache.errors import PipelineError
from stages.models.folder import THRESHOLDS


@dataclass(frozen=True)
class Threshold:
    """The rates are shares from 0 to 1, measured out of fold."""

    name: str  # As the user gave it.
    classes: list[str]  # One, or for "any", all but the clean class.
    measure: str  # "recall" or "precision"...
    target: float  # ...and how much of it was asked for.
    threshold: float  # The least probability at which a photo is flagged.
    recall: float
    precision: float
    false_alarm_rate: float
    n_positive: int
    n_negative: int
    at_least: float  # What the measure is, with 95% confidence.
    n_needed: int | None  # If that is short of the target, how many photos could support it.

    def sentences(self) -> list[str]:
        """For the command line and the report."""
        n_found = round(self.recall * self.n_positive)
        n_alarms = round(self.false_alarm_rate * self.n_negative)
        said = [
            f"Flag a photo as {self.name} from a probability of {100 * self.threshold:.3g}%.",
            f"Out of fold, that finds {n_found:,} of {self.n_positive:,}, a recall of "
            f"{self.recall:.1%}. It raises {n_alarms:,} false alarm(s) among {self.n_negative:,} "
            f"others ({self.false_alarm_rate:.1%}), for a precision of {self.precision:.1%}.",
            f"With 95% confidence, the {self.measure} is at least {self.at_least:.1%}.",
        ]
        if self.n_needed is None:
            return said
        which = f"photos of {self.name}" if self.measure == "recall" else "flagged photos"
        need = f"About {self.n_needed:,} {which} would do, in groups like these and all right."
        cure = need if self.target < 1 else "No number of them would do."
        return [*said, f"There are too few photos to promise {self.target:.1%}. {cure}"]


def save_thresholds(run: Path, thresholds: list[Threshold], checksum: str) -> None:
    record = {"model": checksum, "thresholds": list(map(asdict, thresholds))}
    write_atomically(run / THRESHOLDS, json.dumps(record, indent=1).encode() + b"\n")


def read_thresholds(run: Path) -> tuple[list[Threshold], str | None]:
    """Also return the checksum of the model for which they were chosen."""
    try:
        record = json.loads((run / THRESHOLDS).read_bytes())
        return [Threshold(**each) for each in record["thresholds"]], record["model"]
    except FileNotFoundError:
        return [], None
    except (KeyError, TypeError, ValueError):
        raise PipelineError(
            f"{run / THRESHOLDS} is damaged. Delete it, and run `pipeline threshold` again."
        ) from None
