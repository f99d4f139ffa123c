"""Studies of quality that `pipeline sweep` cannot make by itself.

python -m benchmarks.quality storage CACHE    what fewer bits and views cost, from an int8 cache
python -m benchmarks.quality codes CACHE      how well other codes would keep the tokens
python -m benchmarks.quality compression CACHE
python -m benchmarks.quality small CACHE      2 classes, and 5 images a class
python -m benchmarks.quality imbalance CACHE  classes whose sizes are as 50 to 1
python -m benchmarks.quality novelty CACHE FOREIGN_CACHE
"""

import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numcodecs import Zstd
from torch import Tensor
from torch.nn import functional as F

from benchmarks.derived import UNUSED, fold, with_splits, with_storage
from cache.chunks import ZSTD_LEVEL
from cache.quantisers import QUANTISERS, int4
from stages.data.features import Features, places_in_class
from stages.devices import choose_device
from stages.evaluate.run import evaluate
from stages.fit_head.config import FitConfig
from stages.fit_head.run import fit_heads
from stages.models.metrics import detection
from stages.models.model import Model

SHOWN = ("top1", "mean_class_accuracy", "part_nmi", "part_ari", "keypoint_recall", "box_precision")
N_UNSEEN = 10


def fit(features: Features, scratch: Iterator[Path], **settings: Any) -> Path:
    (run,) = fit_heads(features, [(FitConfig.of(**settings), next(scratch))])
    return run


def report(title: str, runs: list[Path]) -> None:
    results = [evaluate(run) for run in runs]
    figures = {name: [r[name] for r in results] for name in SHOWN if name in results[0]}
    cells = (f"{name} {np.mean(values):.2f}" for name, values in figures.items())
    print(title, *cells, f"each top1 {figures['top1']}", sep=" | ", flush=True)


def storage(scratch: Iterator[Path], features: Features) -> None:
    """Three-fold cross-validation on the training split."""
    n_stored = len(features.manifest.views["train"]) - 1
    stored = {"int8": features, "int4": with_storage(features, next(scratch), "int4")}
    for name, n_views in (("int8", n_stored), *(("int4", n) for n in (2, 1, 0) if n < n_stored)):
        folds = [
            with_splits(stored[name], next(scratch), fold(features, n), n_views) for n in range(3)
        ]
        shards = folds[0].shards("eval", features.ids("train")[0]).values()
        size = (1 + n_views) * sum(shard.row_bytes for shard in shards)
        runs = [fit(cut, scratch, seed=seed) for seed, cut in enumerate(folds)]
        report(f"{name}, {n_views} views, {size / 1000:.0f} kB", runs)


def codes(scratch: Iterator[Path], features: Features) -> None:
    tokens = next(features.views(features.ids("train"), torch.device("cpu")))[1].tokens
    mean, spread = tokens.mean(1, keepdim=True), tokens.std(1, keepdim=True)
    rotation = torch.linalg.qr(torch.randn(tokens.shape[2], tokens.shape[2]))[0]

    def rounded(values: Tensor, levels: Tensor) -> Tensor:
        scale = values.square().mean(-1, keepdim=True).sqrt()
        return scale * levels[torch.bucketize(values / scale, (levels[1:] + levels[:-1]) / 2)]

    def standardised(levels: Tensor) -> Tensor:
        return rounded((tokens - mean) / spread, levels) * spread + mean

    def uniform(bits: int, step: float) -> Tensor:
        return (torch.arange(2**bits) - (2**bits - 1) / 2) * step

    codebook, normal = uniform(4, int4.STEP), torch.randn(100_000)
    for _ in range(100):  # Lloyd's algorithm.
        cells = torch.bucketize(normal, (codebook[1:] + codebook[:-1]) / 2)
        codebook = cells.bincount(normal) / cells.bincount()
    for name, restored in {
        "4 bits, plain": rounded(tokens, uniform(4, int4.STEP)),
        "4 bits, centred, rotated": rounded((tokens - mean) @ rotation, uniform(4, int4.STEP))
        @ rotation.T
        + mean,
        "4 bits, standardised (int4)": int4.decode(int4.encode(tokens), torch.float32),
        "4 bits, standardised, codebook": standardised(codebook),
        "3 bits, standardised": standardised(uniform(3, 0.586)),
        "2 bits, standardised": standardised(uniform(2, 0.996)),
    }.items():
        print(f"{name}: cosine {F.cosine_similarity(restored, tokens, dim=-1).mean():.4f}")


def compression(scratch: Iterator[Path], features: Features) -> None:
    """Reading gains where the bytes saved would take longer to arrive than the rest to unpack."""
    tokens, codec = (
        features.tokens(features.ids("train")[:256], torch.device("cpu")),
        Zstd(ZSTD_LEVEL),
    )
    for name, quantiser in QUANTISERS.items():
        blocks = [quantiser.encode(rows)["tokens"].numpy() for rows in tokens.split(16)]
        packed, start = [codec.encode(block) for block in blocks], time.process_time()
        n_bytes = sum(len(codec.decode(block)) for block in packed)
        rate = n_bytes / (time.process_time() - start) / 1e6
        saved = 1 - sum(map(len, packed)) / n_bytes
        print(f"{name}: saves {saved:.1%}, unpacks {rate:.0f} MB/s, gains below {saved * rate:.0f}")


def compare_on_a_cut(
    scratch: Iterator[Path], features: Features, most: list[int], n_seeds: int
) -> None:
    """Keep the first few classes, with at most so many training images of each."""
    labels, rank = features.labels(features.classes), np.zeros(len(features.images), int)
    given = features.images["split"].to_numpy()
    probed = features.images["probes_row"].is_valid().to_numpy()
    ids = features.ids("train")
    ids = ids[np.argsort(~probed[ids], kind="stable")]  # Embed would probe all of a small set.
    rank[ids] = places_in_class(labels[ids])
    is_kept = rank < np.pad(most, (0, len(features.classes) - len(most)))[labels]
    cut = with_splits(features, next(scratch), np.where(is_kept, given, UNUSED).astype(str))
    for settings in ({}, {"recipe": "paper"}, {"head": "linear"}):
        runs = [fit(cut, scratch, seed=seed, **settings) for seed in range(n_seeds)]
        report(f"{most} {settings}", runs)


def small(scratch: Iterator[Path], features: Features) -> None:
    for most in ([50, 50], [5] * len(features.classes)):
        compare_on_a_cut(scratch, features, most, n_seeds=1)


def imbalance(scratch: Iterator[Path], features: Features) -> None:
    compare_on_a_cut(scratch, features, [250, 5, 250, 5], n_seeds=4)


def novelty(scratch: Iterator[Path], features: Features, foreign: Features) -> None:
    """Train without some classes. Score those, and the foreign set, by each kind of novelty."""
    labels, given = features.labels(features.classes), features.images["split"].to_numpy()
    unseen = np.isin(labels, np.random.default_rng(0).permutation(labels.max() + 1)[:N_UNSEEN])
    cut = with_splits(features, next(scratch), np.where(unseen, UNUSED, given).astype(str))
    model = Model.load(fit(cut, scratch), choose_device())
    head: Any = model.head
    known_cls = F.normalize(cut.read("eval", cut.ids("train"))["cls"].float(), dim=-1)

    def scored(source: Features, ids: np.ndarray) -> np.ndarray:
        rows = []
        for _, views, inference in model.infer(source, ids):
            nearness = head.prototype_similarity(inference.output.vectors)
            comfe = inference.output.votes.amax(-1).log() + nearness.logsumexp(-1)
            nearest = (F.normalize(views.cls.cpu(), dim=-1) @ known_cls.T).amax(1)
            rows.append(torch.stack([inference.novelty.cpu(), -comfe.amax(1).cpu(), -nearest]))
        return torch.cat(rows, 1).numpy()

    known = scored(cut, cut.ids("test"))
    for title, other in (
        ("unseen classes", scored(features, np.flatnonzero(unseen & (given == "test")))),
        ("foreign set", scored(foreign, foreign.ids("test"))),
    ):
        for row, name in enumerate(
            ("nearest parts (ours)", "ComFe's score", "nearest class token")
        ):
            print(title, name, detection(known[row], other[row]), sep=" | ")


if __name__ == "__main__":
    studies: dict[str, Callable[..., None]] = {
        f.__name__: f for f in (storage, codes, compression, small, imbalance, novelty)
    }
    if len(sys.argv) < 3 or sys.argv[1] not in studies:
        sys.exit(__doc__)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        names = (Path(folder, str(number)) for number in itertools.count())
        studies[sys.argv[1]](names, *map(Features, sys.argv[2:]))
