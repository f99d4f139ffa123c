"""Cut the exemplars out of their photos."""

from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from PIL import Image

from stages.console import progress
from stages.devices import single_core_threads
from stages.explanations.exemplars import Index, sheet_name
from stages.explanations.overlays import TILE, save_jpeg
from stages.explanations.photos import PhotoLoader


def draw_sheets(
    index: Index, claims: Float[np.ndarray, "exemplar patch"], loader: PhotoLoader, folder: Path
) -> None:
    """Each core draws one class at a time, and holds only its photos."""

    def draw(label: int) -> int:
        rows = index.rows(label)
        ids = np.unique(index.ids[rows]).tolist()
        framed_photos = dict(zip(ids, loader.framed_photos(ids), strict=True))
        sheet = Image.new("RGB", (TILE * len(rows), TILE))
        for place, row in enumerate(rows):
            claim, part = torch.from_numpy(claims[row]), int(index.parts[row])
            sheet.paste(framed_photos[index.ids[row]].close_up(claim, part), (place * TILE, 0))
        save_jpeg(sheet, folder / sheet_name(label))
        return len(rows)

    with (
        progress("Drawing", len(index.ids), "exemplars") as advance,
        single_core_threads(torch.get_num_threads()) as cores,
    ):
        for n_drawn in cores.map(draw, np.unique(index.labels).tolist()):
            advance(n_drawn)
