"""The photos that a cache was made from."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from cache.errors import PipelineError
from stages.data.features import Features, photos_folder
from stages.explanations.overlays import FramedPhoto
from stages.images.keys import is_key_of
from stages.images.pixels import Picture
from stages.images.views import EVAL, plan_view

N_DECODERS = 8


class PhotoLoader:
    def __init__(self, features: Features, folder: Path | None) -> None:
        """`folder` is where the photos are now, if they have moved."""
        self._features, self._folder = features, folder or photos_folder(features.store)
        self._picture(0)  # Fail before any long pass, if they are not there.

    def path(self, id: int) -> str:
        return self._features.images["path"][id].as_py()

    def pictures(self, ids: Iterable[int]) -> list[Picture]:
        with ThreadPoolExecutor(N_DECODERS) as pool:
            return list(pool.map(self._picture, ids))

    def framed_photos(self, ids: Iterable[int]) -> list[FramedPhoto]:
        return [
            FramedPhoto(picture, self._affine(picture), self._features.grid)
            for picture in self.pictures(ids)
        ]

    def _affine(self, picture: Picture) -> torch.Tensor:
        plan = plan_view(EVAL, (), np.array([picture.size]), self._features.encoding)
        return torch.from_numpy(plan.affine[0]).float()

    def _picture(self, id: int) -> Picture:
        file = self._folder / self.path(id)
        try:
            data = file.read_bytes()
        except OSError as error:
            raise PipelineError(
                f"Cannot read {file}: {error.strerror}. If the photos have moved, pass --photos "
                f"with the folder that holds {self.path(id)}. If this one was removed, run "
                "`pipeline embed` again."
            ) from error
        if not is_key_of(self._features.images["hash"][id].as_py(), data):
            raise PipelineError(
                f"{file} is not the photo that {self._features.location} was made from. Run "
                "`pipeline embed` again, or pass the original folder as --photos."
            )
        return Picture.load(data, self._features.encoding)
