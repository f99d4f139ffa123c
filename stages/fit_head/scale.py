"""Tell from users' masks whether the views are large enough to show their findings."""

import numpy as np
import torch

from stages.console import note
from stages.data.features import Features
from stages.data.truth import Truth
from stages.images.encoding import MAX_SIDE, Size
from stages.images.views import EVAL

MAX_PHOTOS = 100
TOO_SMALL = 0.25  # Of a patch's area.


def note_small_findings(features: Features) -> None:
    """Suggest the size at which the median finding fills a patch, or else the photos' own."""
    if features.annotations is None:
        return
    truth, ids = Truth(features.annotations), features.ids("train")
    ids = ids[truth.are_marked(ids)][:MAX_PHOTOS]
    if not len(ids):
        return
    regions = truth.regions(ids, features.read(EVAL, ids)["affine"], features.grid)
    areas = torch.stack([shares.nansum() for shares in regions.values()])
    area = float(areas[areas > 0].median())
    if not area < TOO_SMALL:  # It is NaN if every mask is empty.
        return
    size, photos = features.encoding.size, features.images.take(ids)
    own = np.array([np.median(photos[side]) for side in Size._fields])
    scale = min(1, (np.prod(size) / area / own.prod()) ** 0.5, MAX_SIDE / own.max())
    patch = size.width // features.grid.columns
    better = Size(*(np.maximum(own * scale // patch, 1).astype(int) * patch).tolist())
    if (growth := np.prod(better) / np.prod(size)) > 1:
        note(
            f"The median marked finding covers {area:.2g} of a patch, so it may be resized away. "
            f"Embed with --size {better}, which takes {growth:.0f} times the time and space."
        )
