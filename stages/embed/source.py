"""List the photos to embed, and start on them. Nothing here imports PyTorch."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

from cache.store import open_store
from stages.data.catalogue.inspections import Inspections
from stages.data.catalogue.inspector import Inspector
from stages.data.catalogue.summary import check_trainable
from stages.data.datasets import NAMED, Dataset, ReadOptions, load_dataset
from stages.embed.config import EmbedConfig
from stages.images.decode_options import DecodeOptions


class Source(NamedTuple):
    dataset: Dataset
    inspections: Inspections


@contextmanager
def open_source(config: EmbedConfig, home: Path, out: str | None) -> Iterator[Source]:
    """If no cache can know them yet, the photos are checked while the backbone loads."""
    root = Path(config.root) if config.root else None
    options = ReadOptions(**{f.name: getattr(config, f.name) for f in fields(ReadOptions)})
    dataset = load_dataset(config.dataset, root, home / ".photos", options)
    check_trainable(dataset, ((photo.labels, photo.split) for photo in dataset.photos))
    decoding = DecodeOptions(page=config.page, bands=config.band_numbers)
    inspector = Inspector(dataset.root, config.dataset not in NAMED, decoding)
    with closing(Inspections(inspector, dataset.photos)) as inspections:
        if not _may_have_cache(dataset, home, out):
            inspections.begin(inspections.files)
        yield Source(dataset, inspections)


def _may_have_cache(dataset: Dataset, home: Path, out: str | None) -> bool:
    """A cache's whole name is not known until the backbone has loaded."""
    if out:
        return "://" in out or not open_store(out).is_vacant()
    return any(home.glob(f"{dataset.name}-*"))
