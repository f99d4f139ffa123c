"""Test the parts' say against edits that played no part in measuring it.

    python -m benchmarks.say RUN [N_PHOTOS]

For each test photo, the parts are ranked by their say, and by the fall in the answer's log odds
when they are blurred, or when their tokens are dropped before the backbone.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from torchvision.transforms.functional import gaussian_blur

from pipeline import Classifier
from stages.data.features import photos_folder
from stages.devices import choose_device
from stages.explanations.parts import claims
from stages.images.edits import keep_patches
from stages.models.network import Network

BLUR, REACH = 14.0, 61  # In pixels: the deviation is a patch.


@torch.no_grad()
def main(run: Path, n_photos: int) -> None:
    classifier, network = Classifier.load(run), Network(run, choose_device(), fast=False)
    model, backbone, features = network.model, network.backbone, network.model.open_features()
    paths = features.images["path"].take(features.ids("test")[:n_photos]).to_pylist()
    found: dict[str, list[float]] = {"blurred": [], "tokens dropped": []}
    for why in classifier.explain([photos_folder(features.store) / path for path in paths]):
        maps, evidence = (torch.tensor(a).flatten(0, 1) for a in (why.maps, why.evidence))
        hidden = claims(maps, evidence)[:, [part.number - 1 for part in why.parts]].T > 0
        hidden, view = hidden.to(model.device), network.view([why.framed.picture])[0]
        views = view.expand(len(hidden), -1, -1, -1)
        blurred = keep_patches(views, ~hidden, backbone.grid, gaussian_blur(view, REACH, BLUR))
        cls, patches = backbone.embed_apart(views, hidden.long(), 1)
        # The head wants a token in every place, so those that are dropped get the background's.
        rest = patches[:, evidence.argmin(), None]
        answer = model.card.classes.index(why.prediction.label)
        for name, inference in {
            "blurred": network.judge(blurred),
            "tokens dropped": model(patches.where(~hidden[..., None], rest), cls[:, 0]),
        }.items():
            left = model.head.task.log_odds(inference.output.logits, answer).cpu()
            found[name].append(spearmanr([part.say for part in why.parts], -left).statistic)
    for name, values in found.items():
        error = np.nanstd(values) / len(values) ** 0.5
        print(f"{name}: rank correlation {np.nanmean(values):.2f} ± {error:.2f}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 70)
