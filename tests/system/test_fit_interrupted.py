"""Whenever fit-head is cut short, the last model stays whole and the same command finishes."""

import shutil
from pathlib import Path

import pytest
import torch

import pipeline
from stages.fit_head.step import Step
from stages.models import folder
from stages.models.model import Model
from tests.cache.files import flip, snapshot
from tests.cache.fixtures import FIT
from tests.system import faults

SETTINGS = FIT | {"epochs": 4, "checkpoint_seconds": 0, "dropout": 0.1, "holdout": 0.2}


@pytest.fixture
def steps(monkeypatch):
    taken, original = [], Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda *args: taken.append(1) or original(*args))
    return taken


@pytest.fixture
def fit(fixed_store):
    """Return a function that trains over an earlier model and its metrics, in a child."""
    pipeline.fit_head(fixed_store, out="earlier", **SETTINGS | {"seed": 1, "epochs": 1})
    Path("earlier", folder.METRICS).write_text("{}")

    def run(out, **changes):
        shutil.copytree("earlier", out)
        return faults.run("fit_head", fixed_store, out=out, **SETTINGS | changes)

    return run


def check_whole(run):
    if Model.load(Path(run), torch.device("cpu")).card.seed != 1:
        assert not Path(run, folder.METRICS).exists(), "the earlier model's metrics remain"


def test_killed_at_20_random_points(fit, fixed_store, steps):
    events = fit("unbroken").events
    per_epoch = 3
    for point in faults.seeded_points(len(events), 20):
        out = f"killed-{point}"
        assert fit(out, kill_at=point).killed
        check_whole(out)
        steps.clear()
        pipeline.fit_head(fixed_store, out=out, **SETTINGS)
        assert snapshot(out) == snapshot("unbroken"), point
        if point < len(events) - 2:  # After that, the run has finished and dropped its checkpoint.
            assert len(steps) <= events[point + 1 :].count("step") + per_epoch, point


@pytest.mark.parametrize(("head", "recipe"), [("comfe", "grounded"), ("pdiscoformer", "paper")])
def test_other_heads_resume_exactly(fixed_store, head, recipe, steps):
    settings = {"head": head, "recipe": recipe, "epochs": 4, "batch_size": 6}
    pipeline.fit_head(fixed_store, out="unbroken", **settings)
    n_steps = len(steps)
    outcome = faults.run(
        "fit_head", fixed_store, out="run", kill_at=14, checkpoint_seconds=0, **settings
    )
    assert outcome.killed
    pipeline.fit_head(fixed_store, out="run", **settings)
    assert n_steps < len(steps) < 2 * n_steps
    assert snapshot("run") == snapshot("unbroken")


def test_a_full_disk_at_each_of_the_last_writes(fit, fixed_store):
    events = fit("unbroken").events
    for point in [number for number, event in enumerate(events) if event == "open"][-6:-1]:
        out = f"full-{point}"
        assert "No space left on device" in fit(out, full_at=point).message
        check_whole(out)
        pipeline.fit_head(fixed_store, out=out, **SETTINGS)
        assert snapshot(out) == snapshot("unbroken"), point


def test_a_diverged_run_leaves_the_earlier_model(fit):
    assert "not finite" in fit("run", learning_rate=1e38).message
    assert snapshot("earlier").items() <= snapshot("run").items()


@pytest.mark.parametrize("reason", ["damaged", "other settings"])
def test_a_checkpoint_that_does_not_belong_is_not_resumed(fit, fixed_store, reason):
    assert fit("run", kill_at=14, seed=0 if reason == "damaged" else 2).killed
    checkpoint = Path("run", folder.CHECKPOINT)
    assert checkpoint.exists()
    if reason == "damaged":
        for at in range(checkpoint.stat().st_size // 2, checkpoint.stat().st_size // 2 + 4):
            flip(checkpoint, at)
    runs = (pipeline.fit_head(fixed_store, out=out, **SETTINGS) for out in ("run", "unbroken"))
    assert snapshot(next(runs)) == snapshot(next(runs))
