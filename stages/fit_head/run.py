"""Train heads from a cache, and save each as a run."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

from cache.errors import PipelineError
from cache.format import checksum
from cache.storage import write_atomically
from stages.console import note
from stages.embed.weights import stored_weights
from stages.fit_head import folder
from stages.fit_head.checkpoint import Checkpoint
from stages.fit_head.config import FitConfig
from stages.fit_head.corpus import Corpus
from stages.fit_head.feed import Feed
from stages.fit_head.heads import Shape, build_head
from stages.fit_head.model import Card, Model
from stages.fit_head.novelty import Bank
from stages.fit_head.processes import joined, rank, world_size
from stages.fit_head.recipes import Recipe
from stages.fit_head.train import Schedule, train


def fit_heads(corpus: Corpus, jobs: Sequence[tuple[FitConfig, Path]]) -> Iterator[Path]:
    """Train each setting into its folder, all from one load of the cache."""
    ids = corpus.ids("train")
    if len(corpus.classes) < 2:
        raise PipelineError(
            f"{corpus.location} has training images of {len(corpus.classes)} class(es), and a "
            "head needs two. Pass another cache as --features."
        )
    recipes = [config.resolve(len(ids)) for config, _ in jobs]
    feed = None
    with joined() as device:
        for (config, run), recipe in zip(jobs, recipes, strict=True):
            with ExitStack() as stack:
                if rank() == 0:
                    stack.enter_context(folder.claim(run))
                if feed is None:
                    views = corpus.manifest.views["train"]
                    mine = np.array_split(ids, world_size())[rank()]
                    feed = Feed(corpus, mine, views, device, config.memory_gb)
                with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
                    _fit(feed, recipe, config, run)
            yield run


def _fit(feed: Feed, recipe: Recipe, config: FitConfig, run: Path) -> None:
    corpus, seed = feed.corpus, config.seed
    schedule = Schedule.plan(corpus, recipe, seed)
    note(
        f"Training {recipe.head} ({recipe.name}) on {len(corpus.classes):,} classes for "
        f"{len(schedule.steps):,} epochs, {sum(schedule.steps):,} steps."
    )
    torch.manual_seed(seed)
    head = build_head(recipe, Shape(len(corpus.classes), *corpus.token_shape)).to(feed.device)
    if recipe.needs_priors:
        head.priors.fit(corpus)
    key = checksum(repr((recipe, seed, world_size(), corpus.manifest.digest)).encode())
    checkpoint = Checkpoint(run / folder.CHECKPOINT, key, config.checkpoint_seconds)
    record = train(head, feed, schedule, seed, checkpoint)
    if rank() > 0:
        return

    card = Card(
        classes=corpus.classes,
        encoding=corpus.encoding,
        storage=corpus.header.storage,
        features=corpus.address,
        features_digest=corpus.manifest.digest,
        seed=seed,
        **record.calibration,
    )
    ids = corpus.ids("train")
    bank, trained_on = Bank.fit(head, corpus, ids, feed.device), torch.from_numpy(corpus.marks(ids))
    if not record.calibration:
        note("No images could be held out, so confidences and novelty are not calibrated.")
    backbone = stored_weights(corpus.storage, corpus.encoding)
    _save(Model(head, bank, card, trained_on), record.curves, backbone, run)
    checkpoint.path.unlink(missing_ok=True)


def _save(model: Model, curves: list[dict[str, float]], backbone: bytes | None, run: Path) -> None:
    if backbone:
        write_atomically(run / model.card.encoding.weights_file, backbone)
    folder.clear_derived(run)  # First, or a kill would leave old metrics beside a new model.
    model.save(run)
    text = io.StringIO()
    writer = csv.DictWriter(text, curves[0].keys(), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: round(value, 6) for name, value in row.items()} for row in curves)
    write_atomically(run / folder.CURVES, text.getvalue().encode())
