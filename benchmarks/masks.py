"""How well evidence is learnt from ten masks: `python -m benchmarks.masks CACHE [CLEAN_CLASS]`.

It prints the IoU on the other marked training photos, over several choices of the ten. Clean photos
are left out, and the test split is not read.
"""

import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
from torch.nn import functional as F

from stages.data.features import Features
from stages.data.truth import Truth
from stages.images.geometry import Grid
from stages.models import evidence_rules, priors
from stages.models.grounding import marked_ids
from stages.models.heads.grounded_recipe import GROUNDED

N_MASKS, N_CHOICES, N_PHOTOS = 10, 10, 150
FINE = Grid(64, 64)
RECIPE = replace(GROUNDED, evidence="masks", masks=N_MASKS, clean=False)
VARIANTS = {  # Folds, and the peak share.
    "threshold from the ten": (1, 0.0),
    "held-out threshold": (evidence_rules.N_FOLDS, 0.0),
    "and the peak share (shipped)": (evidence_rules.N_FOLDS, priors.PEAK_SHARE),
}


def main(location: str, clean_class: str | None = None) -> None:
    features, cpu = Features(location), torch.device("cpu")
    assert features.annotations is not None
    marked, truth = marked_ids(features, clean_class, N_PHOTOS), Truth(features.annotations)
    pieces = list(features.views(marked, cpu))
    ids = np.concatenate([some for some, _ in pieces])
    tokens = torch.cat([views.tokens for _, views in pieces])
    regions = truth.regions(ids, torch.cat([views.affine for _, views in pieces]), FINE)
    shares = torch.stack([regions[at] for at in range(len(ids))])

    def overlap(ten: np.ndarray) -> float:
        prior = priors.Priors(features.width, 1, features.grid, RECIPE)
        prior._fit_to_masks(features.training_on(ten, features.training_views[:2]), N_PHOTOS)
        others = ~np.isin(ids, ten)
        evidence = prior.logit(tokens[others]).sigmoid().unflatten(1, (1, *features.grid))
        found = F.interpolate(evidence, FINE, mode="bilinear").flatten(1) > 0.5
        true, known = shares[others] > 0.5, shares[others].isfinite()
        return 100 * float((found & true).sum() / ((found | true) & known).sum())

    n_choices = min(N_CHOICES, len(marked) // N_MASKS)
    for name, (n_folds, share) in VARIANTS.items():
        with (
            patch.object(evidence_rules, "N_FOLDS", n_folds),
            patch.object(priors, "PEAK_SHARE", share),
        ):
            ious = [overlap(ten) for ten in marked[: n_choices * N_MASKS].reshape(-1, N_MASKS)]
        print(f"{name}: {np.mean(ious):.1f}, from {min(ious):.1f} to {max(ious):.1f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
