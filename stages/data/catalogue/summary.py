"""Say what was read, and refuse what cannot train."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.catalogue.splits import SPLITS, UNLABELLED
from stages.data.datasets.model import Dataset, Labels

MAX_CLASSES_SHOWN = 100
NO_LABEL = "(none of them)"
_ANNOTATIONS = {
    "mask": "masks",
    "part_mask": "part masks",
    "box": "boxes",
    "keypoints": "keypoints",
}


def labels_of(images: pa.Table) -> list[Labels]:
    if "labels" in images.column_names:
        return [None if names is None else tuple(names) for names in images["labels"].to_pylist()]
    return [None if name is None else (name,) for name in images["label"].to_pylist()]


def check_trainable(dataset: Dataset, photos: Iterable[tuple[Labels, str | None]]) -> None:
    """`photos` gives each one's labels and split. A set with no training photos is a test set."""
    labelled = {(labels, split) for labels, split in photos if labels is not None}
    if not labelled:
        raise PipelineError(
            f"No photo of {dataset.name} has a label to train on or to score. Label some, or "
            "classify them with `pipeline predict`."
        )
    trained = [labels for labels, split in labelled if split in ("train", None)]
    classes = sorted({label for labels in trained for label in labels})
    if trained and len(classes) < (1 if dataset.several_labels else 2):
        raise PipelineError(
            f"The training photos of {dataset.name} have {'only one' if classes else 'no'} class"
            f"{''.join(f', {label}' for label in classes)}, and a classifier needs two. Add photos "
            "of another class, or check that --dataset and --label-column name the right things. "
            "Photos that are only for `evaluate --features` go in the split `test`."
        )


def report(dataset: Dataset, images: pa.Table, annotations: pa.Table | None) -> None:
    splits = images["split"].to_pylist()
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (labels, split), n in Counter(zip(labels_of(images), splits, strict=True)).items():
        for label in () if labels is None else labels or (NO_LABEL,):
            counts[label][split] += n
    classes = sorted(counts.keys() - {NO_LABEL})
    kind = "label(s), several to a photo" if dataset.several_labels else "class(es)"
    note(f"Read {len(images):,} photo(s) of {dataset.name}, with {len(classes):,} {kind}:")
    rows = [(label, counts[label]) for label in classes[:MAX_CLASSES_SHOWN]]
    if rest := classes[MAX_CLASSES_SHOWN:]:
        rows.append((f"({len(rest):,} more)", sum((counts[label] for label in rest), Counter())))
    if NO_LABEL in counts:
        rows.append((NO_LABEL, counts[NO_LABEL]))
    totals = Counter(splits)
    note(_table([*rows, ("(all photos)", totals)], [split for split in SPLITS if totals[split]]))
    note(_extras(dataset, images, annotations))
    if unlabelled := images["path"].filter(pc.equal(images["split"], UNLABELLED)).to_pylist():
        note(
            f"{len(unlabelled):,} unlabelled photo(s) are never trained on or scored: "
            f"{some(unlabelled)}"
        )
    if totals["train"] and (untrained := [c for c in classes if not counts[c]["train"]]):
        note(f"{len(untrained):,} class(es) have no training photos: {some(untrained)}")


def _table(rows: Sequence[tuple[str, Counter[str]]], splits: Sequence[str]) -> str:
    cells = [("class", splits), *((name, [f"{n[s]:,}" for s in splits]) for name, n in rows)]
    width = max(len(name) for name, _ in cells)
    return "\n".join(
        f"  {name:<{width}}" + "".join(f" {cell:>9}" for cell in row) for name, row in cells
    )


def _extras(dataset: Dataset, images: pa.Table, annotations: pa.Table | None) -> str:
    n_groups = len({photo.group for photo in dataset.photos} - {None})
    n_annotated = {"masks": 0} | {
        name: len(annotations) - annotations[kind].null_count
        for kind, name in _ANNOTATIONS.items()
        if annotations is not None and kind in annotations.column_names
    }
    having = (f"{n:,} photo(s) with {name}" for name, n in n_annotated.items())
    unlabelled = f"{images['label'].null_count:,} unlabelled photo(s)"
    return f"  {', '.join([f'{n_groups:,} group(s)', *having, unlabelled])}"
