"""What `evaluate` and `cross-validate` give."""

import csv
from pathlib import Path
from typing import Any

Row = dict[str, Any]


class Results(dict[str, float]):
    """The flat percentages of metrics.json. Its attributes hold the rows of the CSV files."""

    folder: Path
    classes: list[Row]
    groups: list[Row]
    folds: list[Row]

    def __init__(self, metrics: dict[str, float]) -> None:
        super().__init__(metrics)
        self.classes, self.groups, self.folds = [], [], []


def read_rows(path: Path) -> list[Row]:
    """A table of figures, as it was written. An empty cell is an empty string."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
