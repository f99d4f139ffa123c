"""What the papers' data sets share: finding the publisher's folder, and reading its lists."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cache.errors import PipelineError
from stages.data.datasets.download import Download, fetch
from stages.data.datasets.model import Dataset

DOWNLOADS = Path("data")


@dataclass(frozen=True)
class Published:
    """A data set in its publisher's layout."""

    folders: tuple[str, ...]  # The usual names of its folder. A download takes the first.
    marker: str  # A glob that matches only inside that folder.
    read: Callable[[Path, Path], Dataset]  # Takes that folder and the scratch folder.
    downloads: tuple[Download, ...] = ()
    how_to_get: str = "Leave --root out to download it."

    def __call__(self, root: Path | None, scratch: Path) -> Dataset:
        folder = self._locate(root).resolve()
        try:
            return self.read(folder, scratch)
        except (OSError, ValueError, LookupError) as error:
            raise PipelineError(
                f"{folder} is incomplete or not in its publisher's layout "
                f"({type(error).__name__}: {error}). Unpack a fresh copy."
            ) from error

    def _locate(self, root: Path | None) -> Path:
        above = root or DOWNLOADS
        for folder in [*(above / name for name in self.folders), *([root] if root else [])]:
            if any(folder.glob(self.marker)):
                return folder
        own = above / self.folders[0]
        if root is None and self.downloads and not own.exists():
            return fetch(self.downloads, own)
        if root is None and self.downloads:
            raise PipelineError(f"{own} has no {self.marker}. Move it away to download it afresh.")
        raise PipelineError(
            f"Found no {self.marker} in {f'{root} or ' if root else ''}{own}. Pass the data set's "
            f"folder, or the one above it, as --root. {self.how_to_get}"
        )


def lines(file: Path) -> list[str]:
    return [line.strip() for line in file.read_text("utf-8-sig").splitlines() if line.strip()]


def pairs(file: Path) -> dict[str, str]:
    """Each line's first word, mapped to the rest of the line."""
    return dict(line.split(maxsplit=1) for line in lines(file))


def matlab(file: Path) -> dict[str, Any]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    with file.open("rb") as stream:
        try:
            return loadmat(stream, squeeze_me=True)
        except MatReadError as error:
            raise ValueError(f"{file.name}: {error}") from error


def matlab_box(x0: float, y0: float, x1: float, y1: float) -> tuple[float, float, float, float]:
    """The edges of a box that is given by its first and last pixels, counted from 1."""
    return max(x0 - 1, 0), max(y0 - 1, 0), x1, y1
