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
from stages.devices import choose_device, own_random_state
from stages.fit_head.calibration import MAX_HELD_OUT, Scored, calibrate, hold_out, score
from stages.fit_head.checkpoint import Checkpoint
from stages.fit_head.config import FitConfig
from stages.fit_head.feed import Feed
from stages.fit_head.folds import ENOUGH_HELD_OUT, N_FOLDS, out_of_fold
from stages.fit_head.processes import joined, rank, world_size
from stages.fit_head.scale import note_small_findings
from stages.fit_head.train import Schedule, fit
from stages.models import folder
from stages.models.card import Card
from stages.models.heads import network_of
from stages.models.model import Model
from stages.models.novelty import Bank
from stages.models.out_of_fold import OutOfFold
from stages.models.recipe import Recipe
from stages.models.tasks import task_of


def fit_heads(
    features: Features, jobs: Sequence[tuple[FitConfig, Path]], device_name: str | None = None
) -> Iterator[Path]:
    """Train each setting into its folder, all from one load of the cache."""
    ids = features.ids("train")
    check_classes(features)
    views = features.training_views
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
                with own_random_state(device):
                    _fit(feed, recipe, config, run)
            yield run


def check_classes(features: Features) -> None:
    if len(features.classes) < task_of(features).min_classes:
        raise PipelineError(
            f"{features.location} has training images of {len(features.classes)} class(es), too "
            "few to train on. Pass another cache as --features."
        )


def _fit(feed: Feed, recipe: Recipe, config: FitConfig, run: Path) -> None:
    features, seed = feed.features, config.seed
    recipe = network_of(recipe).adapt(recipe, features, config.changes, feed.device)
    held_out, n_folds = _how_to_calibrate(features, recipe, config)
    schedule = Schedule.plan(features, recipe, held_out[:0] if n_folds else held_out)
    note(
        f"Training {recipe.head} ({recipe.name}) on {len(features.classes):,} classes for "
        f"{len(schedule.steps):,} epochs, {sum(schedule.steps):,} steps."
    )
    key = checksum(repr((recipe, seed, n_folds, world_size(), features.manifest.digest)).encode())
    checkpoint = Checkpoint(run / folder.CHECKPOINT, key, config.checkpoint_seconds)
    head, history = fit(feed, features, recipe, schedule, seed, checkpoint=checkpoint)
    unseen = out_of_fold(feed, recipe, n_folds, seed) if n_folds else []
    if rank() > 0:
        return
    if n_folds and len(held_out):
        unseen.append(score(head, features, held_out, feed.device))
    if unseen:
        history.calibration = calibrate(head, features, Scored.joined(unseen))

    card = Card(
        classes=features.classes,
        encoding=features.encoding,
        storage=features.header.storage,
        features=features.address,
        features_digest=features.manifest.digest,
        seed=seed,
        **history.calibration,
    )
    ids = features.ids("train")
    bank = Bank.fit(head, features, ids, feed.device)
    model = Model(head, bank, card, torch.from_numpy(features.short_hashes(ids)))
    _save(model, history.curves, stored_weights(features.store, features.encoding), run)
    _keep(unseen, features, model, run)
    checkpoint.path.unlink(missing_ok=True)
    model.card.note_if_uncalibrated()


def complete_out_of_fold(run: Path, location: str | None, device_name: str | None) -> None:
    """Give a run its out-of-fold predictions, unless it has them or its photos are too few."""
    with folder.claim_trained(run):
        device = choose_device(device_name)
        model = Model.load(run, device, with_thresholds=False)
        if OutOfFold.load(run, model):
            return
        features = model.open_features(location)
        if features.classes != model.card.classes:
            raise PipelineError(
                f"{features.location} no longer has the classes of {run}. Run `pipeline fit-head`."
            )
        note(f"Training {N_FOLDS} more heads, to score each photo by one that never saw it.")
        feed = Feed(features, features.ids("train"), features.training_views, device)
        with own_random_state(device):
            unseen = out_of_fold(feed, model.head.recipe, N_FOLDS, model.card.seed)
        _keep(unseen, features, model, run)


def _how_to_calibrate(
    features: Features, recipe: Recipe, config: FitConfig
) -> tuple[np.ndarray, int]:
    """Images to hold out, and the number of folds. With folds, only validation images are held."""
    val = features.ids("val")
    if "test" not in features.manifest.counts:  # Then `evaluate` scores on the validation split.
        val = val[:0]
    val = val[features.labels(features.classes)[val] >= 0][:MAX_HELD_OUT]
    held_out = val if len(val) else hold_out(features, recipe.holdout, config.seed)
    n_folds = config.folds
    if n_folds is None:
        n_folds = N_FOLDS * (len(held_out) < ENOUGH_HELD_OUT and "holdout" not in config.changes)
    return val if n_folds else held_out, n_folds


def _keep(unseen: list[Scored], features: Features, model: Model, run: Path) -> None:
    if unseen:
        ids, logits, _ = Scored.joined(unseen)
        OutOfFold(features.short_hashes(ids), logits.numpy()).save(run, model)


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
