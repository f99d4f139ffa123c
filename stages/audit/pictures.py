"""Show one photo under each edit."""

from pathlib import Path

import numpy as np
from PIL import Image

from cache.atomic import replacing_folder
from stages.audit.edits import CAPTIONS, Edit
from stages.audit.sample import Sample
from stages.audit.trials import edited
from stages.explanations.photos import PhotoLoader
from stages.models.folder import EDITS
from stages.models.network import Network

MAX_SIDE = 256
QUALITY = 85


def save_edits(
    run: Path, network: Network, loader: PhotoLoader, sample: Sample, edits: dict[str, Edit]
) -> list[dict[str, str]]:
    """Return each picture's name, caption and file. The photo is one that most edits apply to."""
    merit = sum(edit.applies for edit in edits.values()) + sample.is_right + 2 * ~sample.is_clean
    rows = np.argmax(merit, keepdims=True)
    views = {"whole": network.view(loader.pictures(sample.ids[rows]))[0]}
    views |= {name: pixels for name, _, pixels in edited(network, loader, sample, edits, rows)}
    with replacing_folder(run / EDITS) as folder:
        for name, pixels in views.items():
            picture = Image.fromarray(
                pixels[0].mul(255).round().byte().permute(1, 2, 0).cpu().numpy()
            )
            picture.thumbnail((MAX_SIDE, MAX_SIDE))
            picture.save(folder / f"{name}.jpg", quality=QUALITY)
    return [
        {"name": name, "caption": CAPTIONS[name], "file": f"{EDITS}/{name}.jpg"} for name in views
    ]
