"""From a data set's list of photos to a table of hashed, grouped and split photos."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.catalogue.annotations import annotations_table
from stages.data.catalogue.conflicts import settled_labels
from stages.data.catalogue.findings import (
    report_giveaways,
    report_given_splits,
    report_made_splits,
    report_turned_masks,
    report_unread_parts,
)
from stages.data.catalogue.groups import merge_groups
from stages.data.catalogue.inspections import Inspections
from stages.data.catalogue.masks import refuse_misread_masks
from stages.data.catalogue.pixel_range import cache_keys, choose_pixel_range, report_pixel_range
from stages.data.catalogue.splits import UNLABELLED, useful_splits
from stages.data.catalogue.summary import report
from stages.data.catalogue.survey import Survey, take_survey
from stages.data.catalogue.traits import choose_photos, read_traits
from stages.data.datasets.model import Dataset
from stages.data.giveaways import with_checks
from stages.images.decode_options import DecodeOptions
from stages.images.keys import CONTENT_DIGITS


@dataclass(frozen=True)
class Catalogue:
    images: pa.Table  # id, path, hash, label(s), split, group, width, height; sorted by path
    annotations: pa.Table | None  # id, and those of box, keypoints, mask, part_mask that exist
    skipped: dict[str, str]  # The reason for each unreadable photo.
    decoding: DecodeOptions


def catalogue(
    dataset: Dataset,
    inspections: Inspections,
    *,
    survey: pa.Table | None,
    previous: pa.Table | None,
    keep_survey: Callable[[pa.Table], None],
    skip_unreadable: bool,
    pixel_range: str | None = None,
    last_pixel_range: str | None = None,
) -> Catalogue:
    """List a data set's readable photos.

    `survey` is the table last handed to `keep_survey`; it spares reading unchanged files.
    `previous` is the last catalogue's `images`; it keeps the splits that we made in place.
    A user's own masks are kept finer and are checked, and their conflicting labels are dropped.
    Without a `pixel_range`, one is chosen: `last_pixel_range`, if it still fits.
    """
    is_own, decoding = inspections.inspector.is_own, inspections.inspector.decoding
    current = take_survey(inspections, survey, keep_survey)
    _check_readable(dataset, current, skip_unreadable)
    found = current.table
    by_path = {photo.path: photo for photo in dataset.photos}
    paths, hashes = found["path"].to_pylist(), found["hash"].to_pylist()
    photos = [by_path[path] for path in paths]
    if is_own:
        refuse_misread_masks(photos, found["mask"])
    labels = settled_labels(photos, hashes, keep=not is_own)
    clusters = found["cluster"].to_numpy()
    given_groups = [photo.group for photo in photos]
    groups = merge_groups(given_groups, clusters, hashes)

    labelled = {id: names for id, names in enumerate(labels) if names is not None}
    is_split = any(p.split in ("val", "test") and p.labels is not None for p in photos)
    if is_split:
        sides: list[str] = [photos[id].split or "train" for id in labelled]
    else:
        earlier = _earlier_splits(previous, paths, hashes)
        keys = [groups[id] or hashes[id] for id in labelled]
        sides = useful_splits(list(labelled.values()), keys, [earlier[id] for id in labelled])
    side_of = dict(zip(labelled, sides, strict=True))
    splits = [side_of.get(id, UNLABELLED) for id in range(len(photos))]
    pixel_range = pixel_range or choose_pixel_range(found, splits, last_pixel_range)
    decoding = replace(decoding, pixel_range=pixel_range)

    names = pa.array(labels, pa.list_(pa.string()))
    images = pa.table(
        {
            "id": pa.array(range(len(photos)), pa.int64()),
            "path": found["path"],
            "hash": pa.array(cache_keys(found, decoding), pa.string()),
            "label": pc.binary_join(names, ";"),
            **({"labels": names} if dataset.several_labels else {}),
            "split": pa.array(splits, pa.string()),
            "group": pa.array(groups, pa.string()),
            "width": found["width"],
            "height": found["height"],
        }
    )
    chosen = choose_photos(images, photos, clusters)
    images = with_checks(
        images, read_traits(found, photos, chosen, is_own), chosen.labels, chosen.classes, previous
    )
    annotations = annotations_table(photos, found)
    report(dataset, images, annotations)
    if is_split:
        report_given_splits(images, clusters, given_groups)
    else:
        report_made_splits(images, clusters)
    report_pixel_range(found, decoding)
    report_unread_parts(found, decoding)
    report_turned_masks(found)
    report_giveaways(images)
    return Catalogue(images, annotations, current.unreadable, decoding)


def contents(images: pa.Table) -> pa.ChunkedArray:
    """The part of each photo's key that depends only on its bytes."""
    return pc.utf8_slice_codeunits(images["hash"], 0, CONTENT_DIGITS)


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
    splits = [None if split == UNLABELLED else split for split in previous["split"].to_pylist()]
    by_hash = dict(zip(contents(previous).to_pylist(), splits, strict=True))
    by_path = dict(zip(previous["path"].to_pylist(), splits, strict=True))
    return [
        by_hash.get(hash[:CONTENT_DIGITS], by_path.get(path))
        for path, hash in zip(paths, hashes, strict=True)
    ]
