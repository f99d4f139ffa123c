"""The one training loop."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
import torch

from cache.errors import PipelineError
from stages.console import progress
from stages.data.features import Features
from stages.devices import seed_device, tensor_cores
from stages.fit_head import order
from stages.fit_head.calibration import calibrate, score
from stages.fit_head.checkpoint import Checkpoint, History
from stages.fit_head.feed import Feed
from stages.fit_head.processes import rank, world_size
from stages.fit_head.step import Step
from stages.models.heads import Head, Shape, build_head
from stages.models.recipe import Recipe
from stages.models.tasks import task_of


@dataclass(frozen=True)
class Schedule:
    """Held-out images calibrate the model after epoch `holdout_epochs`, and are then trained on."""

    steps: list[int]  # In each epoch.
    batch_size: int  # For each process.
    holdout_epochs: int
    held_out: np.ndarray
    repeats: np.ndarray  # By image id.
    views_per_image: int = 2  # In a step, if the cache has that many.

    @classmethod
    def plan(cls, features: Features, recipe: Recipe, held_out: np.ndarray) -> Self:
        ids, labels = features.ids("train"), features.labels(features.classes)
        repeats = np.zeros(len(labels), int)
        repeats[ids] = order.repeats(labels[ids])
        batch_size = math.ceil(min(recipe.batch_size, repeats.sum()) / world_size())

        def n_steps(n_images: int) -> int:
            return math.ceil(n_images / (batch_size * world_size()))

        n_epochs = max(recipe.epochs, math.ceil(recipe.min_steps / n_steps(repeats.sum())))
        holdout_epochs = n_epochs
        if repeats[held_out].any():  # They are training images.
            holdout_epochs = max(1, min(n_epochs - 1, round(recipe.holdout_until * n_epochs)))
        early, late = n_steps(repeats.sum() - repeats[held_out].sum()), n_steps(repeats.sum())
        steps = [early if epoch < holdout_epochs else late for epoch in range(n_epochs)]
        return cls(steps, batch_size, holdout_epochs, held_out, repeats)

    def windows(self, feed: Feed, seed: int, first_epoch: int) -> Iterator[order.Window]:
        labels = feed.features.labels(feed.features.classes)
        early, late = (
            order.runs(feed.features.blocks(ids.repeat(self.repeats[ids])), labels)
            for ids in (feed.ids[~np.isin(feed.ids, self.held_out)], feed.ids)
        )
        for epoch in range(first_epoch, len(self.steps)):
            yield from order.windows(
                early if epoch < self.holdout_epochs and len(early[0]) else late,
                len(feed.views),
                self.steps[epoch] * self.batch_size,
                feed.images_per_window(self.batch_size),
                np.random.default_rng([seed, epoch, rank()]),
                self.views_per_image,
            )


def fit(
    feed: Feed,
    features: Features,
    recipe: Recipe,
    schedule: Schedule,
    seed: int,
    title: str = "Training",
    checkpoint: Checkpoint | None = None,
) -> tuple[Head, History]:
    """Make a head, and train it on the training images of `features`, which the feed holds."""
    seed_device(feed.device, seed)
    ids, n_classes = features.ids("train"), len(features.classes)
    head = build_head(recipe, Shape(n_classes, features.grid, features.width), task_of(features))
    head.to(feed.device).prepare(features)
    shown = np.bincount(features.labels(features.classes)[ids], schedule.repeats[ids], n_classes)
    head.frequencies.copy_(torch.from_numpy(shown[:n_classes]).clamp_min(1))
    feed.precompute(head.constants(), ids)
    return head, _train(head, feed, schedule, seed, title, checkpoint)


def _train(
    head: Head, feed: Feed, schedule: Schedule, seed: int, title: str, checkpoint: Checkpoint | None
) -> History:
    n_steps, recipe = sum(schedule.steps), head.recipe
    step = Step(head, feed.features.quantiser, feed.device, n_steps * schedule.batch_size)
    history = checkpoint.restore(head, step.optimiser) if checkpoint else History()
    first_epoch = len(history.curves)
    done = sum(schedule.steps[:first_epoch])
    batches = feed.batches(schedule.windows(feed, seed, first_epoch), schedule.batch_size)
    per_step, saved_at = schedule.batch_size * world_size(), time.monotonic()
    n_left = (n_steps - done) * per_step if rank() == 0 else 0

    with closing(step), tensor_cores(), progress(title, n_left, "images") as advance:
        for epoch in range(first_epoch, len(schedule.steps)):
            # Seeding each epoch afresh is what lets a resumed run repeat an unbroken one.
            (epoch_seed,) = np.random.SeedSequence([seed, epoch, rank()]).generate_state(1).tolist()
            seed_device(feed.device, epoch_seed)
            head.train()
            totals = torch.zeros(1 + len(recipe.loss_weights), device=feed.device)
            for batch in islice(batches, schedule.steps[epoch]):
                totals += step(batch, recipe.rate(done / n_steps))
                done += 1
                advance(per_step)
            means = (totals / schedule.steps[epoch]).tolist()
            if not math.isfinite(means[0]):
                raise PipelineError(
                    f"The loss is not finite in epoch {epoch + 1}. Lower --learning-rate."
                )
            terms = dict(zip(["loss", *recipe.loss_weights], means, strict=True))
            history.curves.append({"epoch": epoch + 1, **terms})
            if epoch + 1 == schedule.holdout_epochs and len(schedule.held_out):
                scored = score(head, feed.features, schedule.held_out, feed.device)
                history.calibration = calibrate(head, feed.features, scored)
            if checkpoint and rank() == 0 and time.monotonic() - saved_at >= checkpoint.seconds:
                checkpoint.save(head, step.optimiser, history)
                saved_at = time.monotonic()
    head.eval()
    return history
