"""Train heads from a cache, and save each as a run."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

from cache.atomic import write_atomically
from cache.errors import PipelineError
from cache.format import checksum
from stages.backbones.weights import stored_weights
from stages.console import note
from stages.data.features import Features
from stages.fit_head.checkpoint import Checkpoint
from stages.fit_head.config import FitConfig
from stages.fit_head.feed import Feed
from stages.fit_head.processes import joined, rank, world_size
from stages.fit_head.scale import note_small_findings
from stages.fit_head.train import Schedule, train
from stages.models import folder
from stages.models.heads import Shape, build_head, network_of
from stages.models.model import Card, Model
from stages.models.novelty import Bank
from stages.models.recipe import Recipe
from stages.models.tasks import task_of


def fit_heads(
    features: Features, jobs: Sequence[tuple[FitConfig, Path]], device_name: str | None = None
) -> Iterator[Path]:
    """Train each setting into its folder, all from one load of the cache."""
    ids = features.ids("train")
    if len(features.classes) < task_of(features).min_classes:
        raise PipelineError(
            f"{features.location} has training images of {len(features.classes)} class(es), too "
            "few to train on. Pass another cache as --features."
        )
    views = features.manifest.views["train"]
    recipes = [config.resolve(len(ids), len(views)) for config, _ in jobs]
    feed = None
    with joined(device_name) as device:
        note_small_findings(features)
        for (config, run), recipe in zip(jobs, recipes, strict=True):
            with ExitStack() as stack:
                if rank() == 0:
                    stack.enter_context(folder.claim(run))
                if feed is None:
                    mine = np.array_split(ids, world_size())[rank()]
                    feed = Feed(features, mine, views, device, config.memory_gb)
                with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
                    _fit(feed, recipe, config, run)
            yield run


def _fit(feed: Feed, recipe: Recipe, config: FitConfig, run: Path) -> None:
    features, seed = feed.features, config.seed
    recipe = network_of(recipe).adapt(recipe, features, config.changes, feed.device)
    schedule = Schedule.plan(features, recipe, seed)
    note(
        f"Training {recipe.head} ({recipe.name}) on {len(features.classes):,} classes for "
        f"{len(schedule.steps):,} epochs, {sum(schedule.steps):,} steps."
    )
    torch.manual_seed(seed)
    shape = Shape(len(features.classes), features.grid, features.width)
    head = build_head(recipe, shape, task_of(features)).to(feed.device)
    head.prepare(features)
    ids = features.ids("train")
    shown = np.bincount(
        features.labels(features.classes)[ids], schedule.repeats[ids], shape.n_classes
    )
    head.frequencies.copy_(torch.from_numpy(shown[: shape.n_classes]).clamp_min(1))
    key = checksum(repr((recipe, seed, world_size(), features.manifest.digest)).encode())
    checkpoint = Checkpoint(run / folder.CHECKPOINT, key, config.checkpoint_seconds)
    history = train(head, feed, schedule, seed, checkpoint)
    if rank() > 0:
        return

    card = Card(
        classes=features.classes,
        encoding=features.encoding,
        storage=features.header.storage,
        features=features.address,
        features_digest=features.manifest.digest,
        seed=seed,
        **history.calibration,
    )
    bank = Bank.fit(head, features, ids, feed.device)
    trained_on = torch.from_numpy(features.short_hashes(ids))
    if not history.calibration:
        note("No images could be held out, so confidences and novelty are not calibrated.")
    backbone = stored_weights(features.store, features.encoding)
    _save(Model(head, bank, card, trained_on), history.curves, backbone, run)
    checkpoint.path.unlink(missing_ok=True)


def _save(model: Model, curves: list[dict[str, float]], backbone: bytes | None, run: Path) -> None:
    if backbone:
        write_atomically(run / model.card.encoding.weights_file, backbone)
    # First, or a kill would leave old metrics beside a new model.
    if outdated := folder.clear_derived(run):
        note(f"Replacing the model in {run}, and deleting its {', '.join(outdated)}.")
    model.save(run)
    text = io.StringIO()
    writer = csv.DictWriter(text, curves[0].keys(), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: round(value, 6) for name, value in row.items()} for row in curves)
    write_atomically(run / folder.CURVES, text.getvalue().encode())
