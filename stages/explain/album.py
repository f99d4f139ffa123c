"""The photos that a cache was made from."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import xxhash

from cache.errors import PipelineError
from stages.embed.pixels import Picture
from stages.embed.run import photos_folder
from stages.embed.views import EVAL, plan_view
from stages.explain.overlays import Scene
from stages.fit_head.corpus import Corpus

N_DECODERS = 8


class Album:
    def __init__(self, corpus: Corpus, folder: Path | None) -> None:
        """`folder` is where the photos are now, if they have moved."""
        self._corpus, self._folder = corpus, folder or photos_folder(corpus.storage)
        self._picture(0)  # Fail before any long pass, if they are not there.

    def path(self, id: int) -> str:
        return self._corpus.images["path"][id].as_py()

    def pictures(self, ids: Iterable[int]) -> list[Picture]:
        with ThreadPoolExecutor(N_DECODERS) as pool:
            return list(pool.map(self._picture, ids))

    def scenes(self, ids: Iterable[int]) -> list[Scene]:
        return [Scene(picture, self._affine(picture)) for picture in self.pictures(ids)]

    def _affine(self, picture: Picture) -> torch.Tensor:
        plan = plan_view(EVAL, (), np.array([picture.size]), self._corpus.encoding)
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
        if xxhash.xxh3_128_hexdigest(data) != self._corpus.images["hash"][id].as_py():
            raise PipelineError(
                f"{file} is not the photo that {self._corpus.location} was made from. Run "
                "`pipeline embed` again, or pass the original folder as --photos."
            )
        return Picture.load(data, self._corpus.encoding.size)
