"""The model's answers for labelled photos, beside their labels."""

from dataclasses import dataclass, fields
from typing import Self

import pyarrow as pa

from stages.models.prediction import Prediction


@dataclass(frozen=True)
class Answer:
    """A class is its place in the model's list."""

    id: int  # Of the photo, in the cache.
    prediction: Prediction
    labels: list[int]  # The photo's own.
    named: list[int]  # By the model.

    @classmethod
    def of(cls, id: int, prediction: Prediction, labels: list[int], places: dict[str, int]) -> Self:
        """`labels` may be padded with -1."""
        named = [places[name] for name in prediction.labels]
        return cls(id, prediction, [label for label in labels if label >= 0], named)

    @property
    def missed(self) -> list[int]:
        return [label for label in self.labels if label not in self.named]

    @property
    def wrongly_named(self) -> list[int]:
        return [label for label in self.named if label not in self.labels]

    @property
    def is_right(self) -> bool:
        return set(self.labels) == set(self.named)


def read_predictions(table: pa.Table) -> dict[int, Prediction]:
    """By id, from the table that `evaluate` wrote."""
    found = {}
    for row in table.to_pylist():
        row |= {"label": row["predicted"]}
        row |= {"labels": row.get("predicted_labels", [row["predicted"]])}
        found[row["id"]] = Prediction(*(row[field.name] for field in fields(Prediction)))
    return found
