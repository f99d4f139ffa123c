"""Caches derived from another without the backbone: other storage, fewer views, other splits."""

from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from cache.chunks import Receipt, write_chunk
from cache.format import HEADER, MANIFEST, Chunk, checksum, to_parquet
from cache.quantisers import QUANTISERS
from cache.storage import Folder
from stages.embed.views import PROBES
from stages.fit_head.corpus import Corpus, places_in_class

UNUSED = "unused"


def rank_in_class(corpus: Corpus) -> np.ndarray:
    """Each training image's place among its class's, in a random order; -1 for other images."""
    ids, labels = corpus.ids("train"), corpus.labels(corpus.classes)
    rank = np.full(len(labels), -1)
    rank[ids] = places_in_class(labels[ids])
    return rank


def fold(corpus: Corpus, number: int, n_folds: int = 3) -> np.ndarray:
    """Splits for tuning, in which a share of the training images stand in for the test split."""
    rank = rank_in_class(corpus)
    return np.where(rank < 0, UNUSED, np.where(rank % n_folds == number % n_folds, "test", "train"))


def with_storage(corpus: Corpus, out: Path, storage: str) -> Corpus:
    header, target = replace(corpus.header, storage=storage), Folder(out)
    for chunk in filter(None, map(Chunk.of_receipt, corpus.storage.entries())):
        receipt = Receipt.load(corpus.storage, chunk)
        arrays = {
            name: torch.tensor(shard.read(corpus.storage, header, range(len(shard.checksums))))
            for name, shard in receipt.shards.items()
        }
        if chunk.section != PROBES:
            tokens = QUANTISERS[storage].encode(corpus.quantiser.decode(arrays, torch.float32))
            arrays = {**tokens, "cls": arrays["cls"], "affine": arrays["affine"]}
        keys = receipt.keys.astype(str).tolist()
        rows = {name: array[: len(keys)].numpy() for name, array in arrays.items()}
        write_chunk(target, header, chunk, keys, rows)
    for name in ("images", "annotations"):
        if name in corpus.manifest.checksums:
            target.write(f"{name}.parquet", corpus.storage.read(f"{name}.parquet"))
    target.write(HEADER, header.to_bytes())
    target.write(MANIFEST, replace(corpus.manifest, header=asdict(header)).to_bytes())
    return Corpus(out)


def with_splits(
    corpus: Corpus, out: Path, splits: np.ndarray, n_views: int | None = None
) -> Corpus:
    """Link to the same chunks. `n_views` counts augmented views, as `--views` does."""
    out.mkdir(parents=True)
    for entry in Path(corpus.location).resolve().iterdir():
        if entry.name not in (MANIFEST, "images.parquet"):
            (out / entry.name).symlink_to(entry)
    probed = np.where(splits == "train", corpus.images["probes_row"].to_pylist(), None)
    images = corpus.images.drop(["split", "probes_row"]).append_column("split", pa.array(splits))
    table = to_parquet(images.append_column("probes_row", pa.array(probed, pa.int64())))
    (out / "images.parquet").write_bytes(table)
    views = corpus.manifest.views["train"][: None if n_views is None else 1 + n_views]
    manifest = replace(
        corpus.manifest,
        views=corpus.manifest.views | {"train": views},
        counts=dict(Counter(splits.tolist())),
        checksums=corpus.manifest.checksums | {"images": checksum(table)},
    )
    (out / MANIFEST).write_bytes(manifest.to_bytes())
    return Corpus(out)
