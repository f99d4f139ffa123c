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
from stages.devices import tensor_cores
from stages.fit_head import order
from stages.fit_head.calibration import MAX_HELD_OUT, calibrate, hold_out
from stages.fit_head.checkpoint import Checkpoint, History
from stages.fit_head.feed import Feed
from stages.fit_head.processes import rank, world_size
from stages.fit_head.step import Step
from stages.models.heads import Head
from stages.models.recipe import Recipe


@dataclass(frozen=True)
class Schedule:
    """Held-out images calibrate the model after epoch `holdout_epochs`, and are then trained on."""

    steps: list[int]  # In each epoch.
    batch_size: int  # For each process.
    holdout_epochs: int
    held_out: np.ndarray
    repeats: np.ndarray  # By image id.

    @classmethod
    def plan(cls, features: Features, recipe: Recipe, seed: int) -> Self:
        ids, labels = features.ids("train"), features.labels(features.classes)
        repeats = np.zeros(len(labels), int)
        repeats[ids] = order.repeats(labels[ids])
        batch_size = math.ceil(min(recipe.batch_size, repeats.sum()) / world_size())

        def n_steps(n_images: int) -> int:
            return math.ceil(n_images / (batch_size * world_size()))

        n_epochs = max(recipe.epochs, math.ceil(recipe.min_steps / n_steps(repeats.sum())))
        val = features.ids("val")
        if len(features.ids("test")) and (labels[val] >= 0).any():  # Else `evaluate` scores on val.
            held_out, holdout_epochs = val[labels[val] >= 0][:MAX_HELD_OUT], n_epochs
        else:
            held_out = hold_out(features, recipe.holdout, seed)
            holdout_epochs = max(1, min(n_epochs - 1, round(recipe.holdout_until * n_epochs)))
        early, late = n_steps(repeats.sum() - repeats[held_out].sum()), n_steps(repeats.sum())
        steps = [early if epoch < holdout_epochs else late for epoch in range(n_epochs)]
        return cls(steps, batch_size, holdout_epochs, held_out, repeats)

    def windows(self, feed: Feed, seed: int, first_epoch: int) -> Iterator[order.Window]:
        early, late = (
            feed.features.blocks(ids.repeat(self.repeats[ids]))
            for ids in (feed.ids[~np.isin(feed.ids, self.held_out)], feed.ids)
        )
        for epoch in range(first_epoch, len(self.steps)):
            yield from order.windows(
                early if epoch < self.holdout_epochs and len(early[0]) else late,
                len(feed.views),
                self.steps[epoch] * self.batch_size,
                feed.images_per_window(self.batch_size),
                np.random.default_rng([seed, epoch, rank()]),
            )


def train(head: Head, feed: Feed, schedule: Schedule, seed: int, checkpoint: Checkpoint) -> History:
    n_steps, recipe = sum(schedule.steps), head.recipe
    step = Step(head, feed.features.quantiser, feed.device, n_steps * schedule.batch_size)
    history = checkpoint.restore(head, step.optimiser)
    first_epoch = len(history.curves)
    done = sum(schedule.steps[:first_epoch])
    batches = feed.batches(schedule.windows(feed, seed, first_epoch), schedule.batch_size)
    per_step, saved_at = schedule.batch_size * world_size(), time.monotonic()
    n_left = (n_steps - done) * per_step if rank() == 0 else 0

    with closing(step), tensor_cores(), progress("Training", n_left, "images") as advance:
        for epoch in range(first_epoch, len(schedule.steps)):
            # Seeding each epoch afresh is what lets a resumed run repeat an unbroken one.
            torch.manual_seed(np.random.SeedSequence([seed, epoch, rank()]).generate_state(1)[0])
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
                history.calibration = calibrate(head, feed.features, schedule.held_out, feed.device)
            if rank() == 0 and time.monotonic() - saved_at >= checkpoint.seconds:
                checkpoint.save(head, step.optimiser, history)
                saved_at = time.monotonic()
    head.eval()
    return history
