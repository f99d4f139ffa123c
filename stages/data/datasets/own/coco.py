"""COCO's object detection format, and COCO Camera Traps, which extends it."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.datasets.model import OBJECT, Annotations, Mask, Photo, ReadOptions
from stages.data.datasets.outlines import Outlines
from stages.data.datasets.own.entries import (
    Entry,
    NoLabels,
    annotations_of,
    coordinate,
    label_set,
    merge,
    refuse,
)
from stages.data.datasets.own.finder import Finder
from stages.data.datasets.own.tables.table import as_text

EMPTY = "empty"  # COCO Camera Traps' category for a frame that was seen to hold nothing.
GROUP_FIELDS = ("location", "seq_id")

Record = dict[str, Any]


def read_coco(file: Path, coco: Record, finder: Finder, options: ReadOptions) -> list[Photo]:
    replace(options, group_column=None).refuse_table_flags(f"{file} is a COCO file")
    if not coco.get("annotations") or not coco.get("categories"):
        raise NoLabels(f"{file} has no labels, since it lacks annotations or categories.")
    try:
        entries = _entries(file, coco, finder, options.group_column)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        fault = f"a record lacks {error}" if isinstance(error, KeyError) else error
        raise PipelineError(
            f"{file} is not in COCO's format: {fault}. Export it again as COCO JSON."
        ) from error
    return merge(file, entries, "List each photo once.", add_up=True)


def _entries(file: Path, coco: Record, finder: Finder, group_field: str | None) -> list[Entry]:
    names = {str(category["id"]): as_text(category["name"]) for category in coco["categories"]}
    refuse(file, "categories with no name", [id for id in names if not names[id]], "Name them.")
    objects = _objects_by_image(file, coco, names)
    images = [image for image in coco["images"] if not image.get("corrupt")]
    if n_corrupt := len(coco["images"]) - len(images):
        note(f"Leaving out {n_corrupt:,} photo(s) that {file} marks as corrupt.")
    # Camera traps label their empty frames, so a frame with no annotation is not labelled yet.
    is_traps = EMPTY in names.values() or any("seq_id" in i or "location" in i for i in images)
    paths = finder.find([image["file_name"] for image in images], file)
    entries = []
    for image, path, group in zip(images, paths, _groups(file, images, group_field), strict=True):
        found = objects.get(str(image["id"]), [])
        labels = label_set(names[str(item["category_id"])] for item in found)
        if len(labels) > 1:
            labels = tuple(label for label in labels if label != EMPTY)
        truth = _truth(file, image, [i for i in found if names[str(i["category_id"])] != EMPTY])
        photo = Photo(path, labels if found or not is_traps else None, None, group, truth)
        entries.append(Entry(f"image {image['id']}", photo))
    return entries


def _objects_by_image(file: Path, coco: Record, names: dict[str, str]) -> dict[str, list[Record]]:
    ids = Counter(str(image["id"]) for image in coco["images"])
    objects = defaultdict(list)
    for item in coco["annotations"]:
        objects[str(item["image_id"])].append(item)
    categories = {str(item["category_id"]) for item in coco["annotations"]}
    cure = "Export it again."
    refuse(file, "image ids that occur twice", [id for id, n in ids.items() if n > 1], cure)
    refuse(file, "annotations of unlisted categories", sorted(categories - names.keys()), cure)
    if unlisted := sorted(objects.keys() - ids.keys()):
        note(f"Leaving out annotations of images that {file} does not list: {some(unlisted)}")
    if n := sum(bool(item.get("sequence_level_annotation")) for item in coco["annotations"]):
        note(f"{n:,} label(s) in {file} are of whole sequences, whose frames may be empty.")
    return objects


def _groups(file: Path, images: list[Record], chosen: str | None) -> list[str | None]:
    """Each image's location, or its sequence if it has none or the whole set has only one."""

    def values(field: str) -> list[str | None]:
        return [as_text(image.get(field)) or None for image in images]

    if chosen is not None:
        if not any(groups := values(chosen)):
            fields = ", ".join(dict.fromkeys(field for image in images for field in image))
            raise PipelineError(f"--group-column {chosen} is not among {file}'s fields: {fields}.")
        return groups
    locations, sequences = map(values, GROUP_FIELDS)
    if len(set(locations)) < 2:
        return sequences
    return [location or sequence for location, sequence in zip(locations, sequences, strict=True)]


def _truth(file: Path, image: Record, objects: list[Record]) -> Annotations | None:
    boxes = [box for item in objects if (box := _box(image, item))]
    shapes = [item["segmentation"] for item in objects if item.get("segmentation")]
    mask = None
    if shapes and len(shapes) == len(objects):  # A mask that lacks an object would be wrong.
        outlines = Outlines(
            (int(image["width"]), int(image["height"])), [(OBJECT, s) for s in shapes]
        )
        mask = Mask(file, outlines.whole)
    return annotations_of(boxes, mask)


def _box(image: Record, item: Record) -> tuple[float, float, float, float] | None:
    if item.get("bbox"):
        x, y, width, height = map(coordinate, item["bbox"])
    elif item.get("bbox_relative") and "width" in image:
        scales = (image["width"], image["height"]) * 2
        x, y, width, height = (a * b for a, b in zip(item["bbox_relative"], scales, strict=True))
    else:
        return None
    return (x, y, x + width, y + height) if width > 0 and height > 0 else None
