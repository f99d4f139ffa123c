"""Tell a fixed camera from a burst.

All photos from a fixed camera pass the usual test for near copies. So a cluster that cannot be one
burst is split again, with a stricter limit that is set by how much its photos usually differ.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from stages.data.catalogue.duplicates import clusters, link
from stages.data.catalogue.signature import fine_mismatch, scene_sketch

MIN_PHOTOS = 12  # Fewer do not show what is usual for a scene.
MIN_OF_OTHER_LABELS = 2  # One may be a slip of the labeller's.
SHARE_OF_USUAL = 0.2  # A copy differs from its original by less than this share of the usual.
N_SAMPLED_PAIRS = 1000
MIN_COSINE = 0.3
MAX_ROUNDS = 8


def shots(signatures: np.ndarray, labels: Sequence[str | None]) -> np.ndarray:
    """For each photo, the first photo of its burst or of its copies."""
    found, totals = clusters(signatures), Counter(filter(None, labels))

    def judge(members: np.ndarray, limit: float, round: int) -> None:
        counts = Counter(filter(None, (labels[member] for member in members)))
        if round < MAX_ROUNDS and _is_scene(counts, totals, is_known=round > 0):
            limit = min(limit / 2, SHARE_OF_USUAL * _usual_mismatch(signatures[members]))
            within = _close_clusters(signatures[members], limit)
            found[members] = members[within]
            for part in _large(within):
                judge(members[part], limit, round + 1)

    for members in list(_large(found)):
        judge(members, np.inf, 0)
    return found


def _is_scene(counts: Counter[str], totals: Counter[str], is_known: bool) -> bool:
    """Whether a cluster is a fixed camera's scene, and not one burst.

    It is if it has several labels, or holds nearly all of a class and most of the data set. If the
    camera `is_known` to be fixed, most of a class is enough.
    """
    if not counts:
        return False
    ((label, n_photos),) = counts.most_common(1)
    if counts.total() - n_photos >= MIN_OF_OTHER_LABELS:
        return True
    if is_known:
        return n_photos > totals[label] / 2
    return n_photos > max(0.8 * totals[label], totals.total() / 2)


def _usual_mismatch(signatures: np.ndarray) -> float:
    """The median over pairs of photos, chosen by content so that renaming changes nothing."""
    distinct, rng = np.unique(signatures, axis=0), np.random.default_rng(0)
    first, second = rng.integers(len(distinct), size=(2, N_SAMPLED_PAIRS))
    return float(np.median(fine_mismatch(distinct[first], distinct[second])))


def _close_clusters(signatures: np.ndarray, limit: float) -> np.ndarray:
    scene = signatures.mean(axis=0, keepdims=True)
    return link(
        signatures,
        lambda batch: scene_sketch(batch, scene),
        MIN_COSINE,
        lambda first, second: fine_mismatch(first, second) < limit,
    )


def _large(clusters: np.ndarray) -> Iterator[np.ndarray]:
    """The members of each cluster that could be a scene."""
    members = np.flatnonzero(np.bincount(clusters)[clusters] >= MIN_PHOTOS)
    members = members[np.argsort(clusters[members], kind="stable")]
    return filter(len, np.split(members, np.flatnonzero(np.diff(clusters[members])) + 1))
