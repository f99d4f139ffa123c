"""Whether the class can be told without the content: from a file's traits, or its source."""

import json
from collections.abc import Mapping
from dataclasses import astuple
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int

from cache.format import checksum
from stages.console import some
from stages.data.rates import Answers, Rate

N_FOLDS = 5
MIN_IN_LEAF = 3
HALF = 0.5  # A trait gives the class away if it leads half of the way from chance to certainty.
MAX_P_VALUE = 1e-3  # Strict, because every data set is tested for several traits.
TINT = "tint"
TRAITS = {
    "size": "size in pixels",
    "format": "file format",
    "colour_mode": "colour mode",
    TINT: "tint in the corners",
    "compression": "compression",
    "camera": "camera",
    "folder": "folder",
    "group": "group",
}
CURE = (
    "Fix the data: take every class from every source, and save all photos in the same way. Name "
    "each photo's source in a `group` column, so that the test photos come from other sources."
)
_KEY = b"giveaways"

Trait = Float[np.ndarray, "photo value"]


class Check(NamedTuple):
    trait: str
    rate: Rate  # The cross-validated accuracy from this trait alone.
    gives_away: bool
    classes: list[str]  # The classes that it picks out, if it gives away only some.

    def __str__(self) -> str:
        start = f"The photos' {TRAITS[self.trait]} alone"
        if self.classes:
            return f"{start} can pick out the training photos of {some(self.classes)}."
        return f"{start} can tell the class of {self.rate} of the training photos."


def with_checks(
    images: pa.Table,
    traits: Mapping[str, Trait],
    labels: Int[np.ndarray, " photo"],
    classes: list[str],
    previous: pa.Table | None,
) -> pa.Table:
    """Record the checks in the table's metadata. Those of `previous` serve if nothing changed."""
    inputs = [labels.tobytes(), repr((classes, *traits)).encode()]
    digest = checksum(b"".join([*inputs, *(values.tobytes() for values in traits.values())]))
    record = _record(previous)
    if record is None or record["inputs"] != digest:
        checks = [_check(name, values, labels, classes) for name, values in traits.items()]
        rows = [check._asdict() | {"rate": astuple(check.rate)} for check in checks]
        record = {"inputs": digest, "checks": rows}
    return images.replace_schema_metadata({_KEY: json.dumps(record)})


def recorded_checks(images: pa.Table) -> list[Check] | None:
    """One for each trait that varies. None for a table from before there were checks."""
    if (record := _record(images)) is None:
        return None
    return [Check(**row | {"rate": Rate(*row["rate"])}) for row in record["checks"]]


def _record(images: pa.Table | None) -> dict[str, Any] | None:
    metadata = {} if images is None else images.schema.metadata or {}
    return json.loads(metadata.get(_KEY, "null"))


def _check(trait: str, values: Trait, labels: Int[np.ndarray, " photo"], names: list[str]) -> Check:
    answers = _cross_validated(values, labels)
    rate = Rate.accuracy(answers, labels[:, None])
    if rate.skill >= HALF and rate.p_value < MAX_P_VALUE:
        return Check(trait, rate, True, [])
    singled = [name for n, name in enumerate(names) if _singles_out(answers == n, labels == n)]
    return Check(trait, rate, bool(singled), singled)


def _cross_validated(values: Trait, labels: Int[np.ndarray, " photo"]) -> Answers:
    from sklearn.model_selection import StratifiedKFold, cross_val_predict
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(
        min_samples_leaf=MIN_IN_LEAF, class_weight="balanced", random_state=0
    )
    return cross_val_predict(tree, values, labels, cv=StratifiedKFold(N_FOLDS))


def _singles_out(is_named: np.ndarray, is_true: np.ndarray) -> bool:
    """Among many classes one may be lucky, so precision and recall must both surely be high."""
    rates = Rate.of(is_true[is_named], is_true.mean()), Rate.of(is_named[is_true], is_named.mean())
    return all(r.hits and r.skill >= HALF and r.skill_interval[0] >= HALF for r in rates)
