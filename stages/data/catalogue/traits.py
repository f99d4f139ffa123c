"""The size, format, source and other traits of training photos, for `stages.data.giveaways`."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from stages.data.catalogue.signature import corner_tints, is_grey, stacked
from stages.data.catalogue.summary import NO_LABEL, labels_of
from stages.data.datasets.model import Photo
from stages.data.giveaways import N_FOLDS, TINT, Trait

MAX_PHOTOS, MAX_CLASSES = 4000, 200
# A folder or group with this share of a class is a source, such as a site. A smaller one is more
# like a patient, who has one class without that being a shortcut.
SOURCE_SHARE = 0.15


class Chosen(NamedTuple):
    ids: list[int]
    labels: Int[np.ndarray, " photo"]  # Places in `classes`. Of several labels, the rarest.
    classes: list[str]
    groups: list[str]  # Empty, unless the photo's group is a source.


def choose_photos(images: pa.Table, photos: Sequence[Photo], clusters: np.ndarray) -> Chosen:
    """Independent photos of each class: one from each set of near copies and each small group."""
    train = images.filter(pc.field("split") == "train").sort_by("hash")
    ids, label_sets = train["id"].to_pylist(), [names or (NO_LABEL,) for names in labels_of(train)]
    counts = Counter(name for names in label_sets for name in names)
    labels = [min(names, key=counts.__getitem__) for names in label_sets]
    sources = _sources([photos[id].group or "" for id in ids], labels)
    members: defaultdict[str, dict[str | int, tuple[int, str]]] = defaultdict(dict)
    for id, label, source in zip(ids, labels, sources, strict=True):
        unit = (not source and photos[id].group) or int(clusters[id])
        members[label].setdefault(unit, (id, source))
    largest_first = sorted(members, key=lambda name: -len(members[name]))
    classes = sorted(name for name in largest_first[:MAX_CLASSES] if len(members[name]) >= N_FOLDS)
    rows = [
        (id, label, source)
        for label, name in enumerate(classes)
        for id, source in list(members[name].values())[: MAX_PHOTOS // len(classes)]
    ]
    return Chosen(
        [r[0] for r in rows], np.array([r[1] for r in rows]), classes, [r[2] for r in rows]
    )


def read_traits(
    survey: pa.Table, photos: Sequence[Photo], chosen: Chosen, is_own: bool
) -> dict[str, Trait]:
    """The traits that vary. A published set's folders are only its way of naming classes."""
    if len(chosen.classes) < 2:
        return {}
    found = survey.drop_columns(["mask", "part_mask"]).take(chosen.ids).to_pydict()
    signatures = stacked(found["signature"])
    folders = [_folder(photos[id]) if is_own else "" for id in chosen.ids]
    columns = {
        "size": [found["width"], found["height"], np.divide(found["width"], found["height"])],
        "format": [_codes(found["format"])],
        "colour_mode": [_codes(found["mode"]), is_grey(signatures)],
        TINT: list(corner_tints(signatures).T),
        "compression": [_codes(found["compression"]), found["quantisation"]],
        "camera": [_codes(found["camera"])],
        "folder": [_codes(_sources(folders, chosen.labels.tolist()))],
        "group": [_codes(chosen.groups)],
    }
    traits = {name: np.column_stack(values).astype(np.float32) for name, values in columns.items()}
    return {name: values for name, values in traits.items() if (values != values[0]).any()}


def _sources(names: Sequence[str], labels: Sequence[object]) -> list[str]:
    """Blank the names that are a small part of every class."""
    totals, pairs = Counter(labels), Counter(zip(names, labels, strict=True))
    large = {
        name
        for (name, label), n in pairs.items()
        if n >= max(N_FOLDS, SOURCE_SHARE * totals[label])
    }
    return [name if name in large else "" for name in names]


def _folder(photo: Photo) -> str:
    """The photo's folders, less any that is named for its label."""
    labels = [_plain(label) for label in photo.labels or ()]
    folders = [_plain(folder) for folder in photo.path.split("/")[:-1]]
    return "/".join(f for f in folders if not any(f in name or name in f for name in labels))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _codes(names: Iterable[str]) -> list[int]:
    """Hash names to numbers that float32 holds exactly."""
    return [zlib.crc32(name.encode()) >> 8 for name in names]
