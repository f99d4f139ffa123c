"""Caches derived from another without the backbone: other storage, fewer views, other splits."""

from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from sklearn.model_selection import StratifiedGroupKFold

from cache.chunks import Receipt, write_chunk
from cache.format import HEADER, MANIFEST, Chunk, checksum, to_parquet
from cache.quantisers import QUANTISERS
from cache.store import Folder
from stages.data.features import Features
from stages.images.views import PROBES

UNUSED = "unused"


def fold(features: Features, number: int, n_folds: int = 3) -> np.ndarray:
    """Splits for tuning, in which a share of the training images stand in for the test split."""
    ids = features.ids("train")
    names = features.images["group"].take(ids).to_pylist()
    groups = [name or str(id) for id, name in zip(ids, names, strict=True)]
    folds = StratifiedGroupKFold(n_folds).split(ids, features.labels(features.classes)[ids], groups)
    splits = np.full(len(features.images), UNUSED)
    splits[ids] = "train"
    splits[ids[list(folds)[number % n_folds][1]]] = "test"
    return splits


def with_storage(features: Features, out: Path, storage: str) -> Features:
    header, target = replace(features.header, storage=storage), Folder(out)
    for chunk in filter(None, map(Chunk.of_receipt, features.store.entries())):
        receipt = Receipt.load(features.store, chunk)
        arrays = {
            name: torch.tensor(shard.read(features.store, header, range(len(shard.checksums))))
            for name, shard in receipt.shards.items()
        }
        if chunk.section != PROBES:
            tokens = QUANTISERS[storage].encode(features.quantiser.decode(arrays, torch.float32))
            arrays = {**tokens, "cls": arrays["cls"], "affine": arrays["affine"]}
        keys = receipt.keys.astype(str).tolist()
        rows = {name: array[: len(keys)].numpy() for name, array in arrays.items()}
        write_chunk(target, header, chunk, keys, rows)
    for name in ("images", "annotations"):
        if name in features.manifest.checksums:
            target.write(f"{name}.parquet", features.store.read(f"{name}.parquet"))
    target.write(HEADER, header.to_bytes())
    target.write(MANIFEST, replace(features.manifest, header=asdict(header)).to_bytes())
    return Features(out)


def with_splits(
    features: Features,
    out: Path,
    splits: np.ndarray,
    n_views: int | None = None,
    labels: np.ndarray | None = None,
) -> Features:
    """Link to the same chunks. `n_views` counts augmented views, as `--views` does."""
    out.mkdir(parents=True)
    for entry in Path(features.location).resolve().iterdir():
        if entry.name not in (MANIFEST, "images.parquet"):
            (out / entry.name).symlink_to(entry)
    probed = np.where(splits == "train", features.images["probes_row"].to_pylist(), None)
    images = features.images.drop(["split", "probes_row"]).append_column("split", pa.array(splits))
    if labels is not None:
        images = images.drop(["label"]).append_column("label", pa.array(labels))
    table = to_parquet(images.append_column("probes_row", pa.array(probed, pa.int64())))
    (out / "images.parquet").write_bytes(table)
    views = features.manifest.views["train"][: None if n_views is None else 1 + n_views]
    manifest = replace(
        features.manifest,
        views=features.manifest.views | {"train": views},
        counts=dict(Counter(splits.tolist())),
        checksums=features.manifest.checksums | {"images": checksum(table)},
    )
    (out / MANIFEST).write_bytes(manifest.to_bytes())
    return Features(out)
