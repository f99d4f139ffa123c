"""From a data set's list of photos to a table of hashed, grouped and split photos."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.catalogue.annotations import annotations_table
from stages.data.catalogue.findings import report_given_splits, report_made_splits
from stages.data.catalogue.groups import merge_groups
from stages.data.catalogue.splits import make_splits
from stages.data.catalogue.survey import Survey, take_survey
from stages.data.datasets.model import Dataset


@dataclass(frozen=True)
class Catalogue:
    images: pa.Table  # id, path, hash, label, split, group, width, height; sorted by path
    annotations: pa.Table | None  # id, and those of box, keypoints, mask, part_mask that exist
    skipped: dict[str, str]  # The reason for each unreadable photo.


def catalogue(
    dataset: Dataset,
    *,
    survey: pa.Table | None,
    previous: pa.Table | None,
    keep_survey: Callable[[pa.Table], None],
    skip_unreadable: bool,
) -> Catalogue:
    """List a data set's readable photos.

    `survey` is the table last handed to `keep_survey`; it spares reading unchanged files.
    `previous` is the last catalogue's `images`; it keeps the splits that we made in place.
    """
    current = take_survey(dataset.root, dataset.photos, survey, keep_survey)
    _check_readable(dataset, current, skip_unreadable)
    found = current.table
    by_path = {photo.path: photo for photo in dataset.photos}
    paths, hashes = found["path"].to_pylist(), found["hash"].to_pylist()
    photos = [by_path[path] for path in paths]
    labels = [photo.label for photo in photos]
    clusters = found["cluster"].to_numpy()
    given_groups = [photo.group for photo in photos]
    groups = merge_groups(given_groups, clusters, hashes)

    is_split = any(photo.split in ("val", "test") for photo in photos)
    if is_split:
        splits: list[str] = [photo.split or "train" for photo in photos]
    else:
        keys = [group or hash for group, hash in zip(groups, hashes, strict=True)]
        splits = make_splits(labels, keys, _earlier_splits(previous, paths, hashes))

    images = pa.table(
        {
            "id": pa.array(range(len(photos)), pa.int64()),
            "path": found["path"],
            "hash": found["hash"],
            "label": pa.array(labels, pa.string()),
            "split": pa.array(splits, pa.string()),
            "group": pa.array(groups, pa.string()),
            "width": found["width"],
            "height": found["height"],
        }
    )
    if is_split:
        report_given_splits(images, clusters, given_groups)
    else:
        report_made_splits(images, clusters)
    return Catalogue(images, annotations_table(photos, found), current.unreadable)


def _check_readable(dataset: Dataset, survey: Survey, skip_unreadable: bool) -> None:
    problems = [f"{path}: {reason}" for path, reason in survey.unreadable.items()]
    if not len(survey.table):
        raise PipelineError(
            f"None of the {len(problems):,} photo(s) can be read from {dataset.root}. Check that "
            f"this is their folder (--root), and that they are whole. {some(problems, 3)}"
        )
    if not problems:
        return
    listed = "".join(f"\n  {problem}" for problem in problems)
    if not skip_unreadable:
        raise PipelineError(
            f"{len(problems):,} photo(s) in {dataset.root} cannot be read:{listed}\n"
            "Repair or remove them, or pass --skip-unreadable to go on without them."
        )
    note(f"Skipping {len(problems):,} unreadable photo(s):{listed}")


def _earlier_splits(
    previous: pa.Table | None, paths: list[str], hashes: list[str]
) -> list[str | None]:
    """Each photo's last split: by content, or by path for a photo that has been edited."""
    if previous is None:
        return [None] * len(paths)
    splits = previous["split"].to_pylist()
    by_hash = dict(zip(previous["hash"].to_pylist(), splits, strict=True))
    by_path = dict(zip(previous["path"].to_pylist(), splits, strict=True))
    return [by_hash.get(hash, by_path.get(path)) for path, hash in zip(paths, hashes, strict=True)]
