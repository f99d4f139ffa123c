"""The exemplars that a report shows. With many classes they are fewer, and smaller."""

import numpy as np
from jaxtyping import Int

from stages.explain.report.contents import Json, spread
from stages.explain.report.pictures import Pictures
from stages.explanations.exemplars import NONE, Exemplars, Index
from stages.explanations.overlays import TILE
from stages.explanations.photos import PhotoLoader

N_TYPICAL, N_OF_PROTOTYPES = 8, 12  # For a class. Every part has one, however many there are.
ROOM = 8000  # In close-ups of the full size, which take about 2 kB each.
N_ACROSS = 10


def gallery(
    exemplars: Exemplars, n_classes: int, n_parts: int, loader: PhotoLoader, pictures: Pictures
) -> Json:
    """`strips` has each class's close-ups, and `parts` the classes in which to show each part."""
    index = exemplars.index
    chosen = [_choose(index, label, n_parts, ROOM // n_classes) for label in range(n_classes)]
    side = round(TILE * min(1, ROOM / max(1, sum(map(len, chosen)))) ** 0.5)
    strips = [
        {
            "file": pictures.add_strip(f"class-{label}", exemplars.close_ups(label, rows), side),
            "tiles": [_tile(index, row, loader) for row in rows],
        }
        if len(rows)
        else None
        for label, rows in enumerate(chosen)
    ]
    is_typical = index.prototypes == NONE
    having = (np.unique(index.labels[is_typical & (index.parts == p)]) for p in range(n_parts))
    return {
        "strips": strips,
        "parts": [spread(labels.tolist(), N_ACROSS) for labels in having],
        "n_exemplars": len(index.ids),
        "n_exemplars_shown": sum(map(len, chosen)),
    }


def _choose(index: Index, label: int, n_parts: int, room: int) -> Int[np.ndarray, " row"]:
    """Each part's best exemplars and then, as far as there is room, each prototype's."""
    rows = index.rows(label)
    typical, others = rows[index.prototypes[rows] == NONE], rows[index.prototypes[rows] != NONE]
    typical = typical[_ranks(index.parts[typical]) < max(1, N_TYPICAL // n_parts)]
    best_first = others[np.argsort(_ranks(index.prototypes[others]), kind="stable")]
    n_more = np.clip(room - len(typical), 0, N_OF_PROTOTYPES)
    return np.concatenate([typical, np.sort(best_first[:n_more])])


def _ranks(slots: Int[np.ndarray, " row"]) -> Int[np.ndarray, " row"]:
    """Each row's place within its slot. Rows come slot by slot."""
    return np.arange(len(slots)) - np.searchsorted(slots, slots)


def _tile(index: Index, row: int, loader: PhotoLoader) -> Json:
    """Prototypes are counted from 1, which leaves 0 for a part's typical exemplars."""
    return {
        "part": int(index.parts[row]),
        "prototype": int(index.prototypes[row] - NONE),
        "path": loader.path(index.ids[row]),
    }
