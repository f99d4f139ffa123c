"""From what the user passes to `--dataset` to a list of labelled photos."""

from collections.abc import Callable
from pathlib import Path

from cache.errors import PipelineError
from stages.embed.datasets import cub, demo, food101, pets
from stages.embed.datasets.files import find_photos
from stages.embed.datasets.folder import load_folder
from stages.embed.datasets.model import Dataset, Photo

__all__ = ["NAMED", "Dataset", "Photo", "find_photos", "load_dataset"]

# Each takes `--root`, if it was given, and the scratch folder.
NAMED: dict[str, Callable[[Path | None, Path], Dataset]] = {
    "demo": demo.Demo(),
    "demo-mark": demo.Demo("mark"),
    "demo-backdrop": demo.Demo("backdrop"),
    "food101": food101.FOOD101,
    "cub": cub.CUB,
    "pets": pets.PETS,
}


def load_dataset(
    source: str, root: Path | None, scratch: Path, *, group_by_folder: bool = False
) -> Dataset:
    """Load a named data set, a folder or a table. Photos that we make go under `scratch`."""
    if source in NAMED:
        return NAMED[source](root, scratch)
    path = Path(source).expanduser().resolve()
    if path.is_dir():
        return load_folder(path, group_by_folder=group_by_folder)
    raise PipelineError(
        f"--dataset {source} is not a folder, a table or a data set's name. "
        f"The names are {', '.join(NAMED)}."
    )
