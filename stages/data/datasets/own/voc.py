"""Pascal VOC: one XML file for each photo, and lists of the splits in `ImageSets/Main`."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from cache.errors import PipelineError
from stages.console import note, some
from stages.data.datasets.model import Annotations, Photo, Split
from stages.data.datasets.names import split_named
from stages.data.datasets.own.entries import coordinate, label_set
from stages.data.datasets.own.finder import Finder
from stages.data.datasets.own.tables.text import read_text
from stages.data.datasets.published import matlab_box

CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _NoDoctype(ElementTree.TreeBuilder):
    """Entities, which can name other files or swell without bound, need a DOCTYPE. VOC has none."""

    def doctype(self, name: str, public_id: str | None, system_id: str | None) -> None:
        raise ValueError("it has a DOCTYPE")


def is_xml(name: str) -> bool:
    return name.lower().endswith(".xml")


def read_voc(root: Path, files: Sequence[str], finder: Finder) -> dict[str, list[Photo]]:
    """The photo that each VOC file among `files` describes."""
    splits = _splits(root, files)
    photos, orphans, unsplit = {}, [], []
    for name in filter(is_xml, files):
        if (read := _read(root / name)) is None:
            continue
        written_name, labels, boxes = read
        stem = posixpath.basename(name)[: -len(".xml")]
        # Photos and their XML files get renamed together, and the name inside goes stale.
        path = finder.search(stem, name) or (written_name and finder.search(written_name, name))
        if not path:
            orphans.append(name)
        elif splits and stem not in splits:
            unsplit.append(name)
        else:
            truth = Annotations(boxes) if boxes else None
            photos[name] = [Photo(path, labels, splits.get(stem), annotations=truth)]
    for names, reason in ((orphans, "of no photo"), (unsplit, "that ImageSets/Main does not list")):
        if names:
            note(f"Leaving out {len(names):,} VOC file(s) {reason}: {some(names)}")
    return photos


def _read(file: Path) -> tuple[str, tuple[str, ...], list[Sequence[float]]] | None:
    """The photo's name, labels and boxes, or None for another kind of XML."""
    try:
        content = file.read_bytes()
        if b"<annotation" not in content:
            return None
        tree = ElementTree.fromstring(content, ElementTree.XMLParser(target=_NoDoctype()))
        if tree.tag != "annotation":
            return None
        objects = tree.findall("object")  # Not their parts, such as a person's hands.
        boxes: list[Sequence[float]] = [
            matlab_box(*(coordinate(_text(box, corner)) for corner in CORNERS))
            for box in tree.findall("object/bndbox")
        ]
        labels = label_set(_text(item, "name") for item in objects)
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        raise PipelineError(
            f"Cannot read {file} as Pascal VOC: {error}. Repair it, or move it away."
        ) from error
    return (tree.findtext("filename") or "").strip(), labels, boxes


def _text(parent: ElementTree.Element, tag: str) -> str:
    if not (text := (parent.findtext(tag) or "").strip()):
        raise ValueError(f"an <{parent.tag}> has no <{tag}>")
    return text


def _splits(root: Path, files: Sequence[str]) -> dict[str, Split]:
    """Each listed photo's split. `trainval` counts only for photos that no other list has."""
    splits: dict[str, Split] = {}
    for path in files:
        folder, _, name = path.lower().rpartition("/")
        stem = name.removesuffix(".txt")
        if folder.endswith("imagesets/main") and (
            split := split_named(stem.replace("trainval", "train"))
        ):
            for photo in filter(None, map(str.strip, read_text(root / path).splitlines())):
                if stem == "trainval":
                    splits.setdefault(photo, split)
                else:
                    splits[photo] = split
    return splits
