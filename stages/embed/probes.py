"""Region probes: what the backbone makes of one region of a photo when it sees nothing else."""

import math
from collections import defaultdict
from collections.abc import Container, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from stages.backbones.backbone import Backbone, Pixels
from stages.kmeans import kmeans

N_REGIONS = 4
PASSES = 2  # One finds the regions, and one sees them apart.
MIN_PER_CLASS = 2


def choose_probes(
    keys: Sequence[str],
    labels: Sequence[str],
    n_probes: int,
    probed: Container[str],
    passed_over: Container[str],
) -> list[str]:
    """Share the probes among the classes, so that a rare class has some.

    Photos that are probed stay so, and those that an earlier run passed over stay unprobed: that
    way, removing or relabelling a photo costs no backbone time.
    """
    if not n_probes or not keys:
        return []
    by_class = defaultdict(set)
    for key, label in zip(keys, labels, strict=True):
        by_class[label].add(key)
    quota = max(MIN_PER_CLASS, math.ceil(n_probes / len(by_class)))
    chosen = []
    for members in by_class.values():
        kept = [key for key in members if key in probed]
        fresh = sorted(key for key in members if key not in probed and key not in passed_over)
        chosen += kept + fresh[: max(0, quota - len(kept))]
    return chosen


def probe(backbone: Backbone, pixels: Pixels) -> dict[str, Tensor]:
    _, patches = backbone.embed(pixels)
    _, regions = kmeans(F.normalize(patches, dim=-1), N_REGIONS)
    alone, _ = backbone.embed_apart(pixels, regions, N_REGIONS)
    return {"regions": regions.to(torch.uint8), "cls": alone.half()}
