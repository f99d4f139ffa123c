import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import pipeline
from stages.data.features import Features
from stages.fit_head.calibration import hold_out
from stages.fit_head.config import FitConfig
from stages.fit_head.feed import Feed
from stages.fit_head.step import Step
from stages.fit_head.train import Schedule
from stages.models.model import Model
from stages.models.tasks import TASKS
from tests import tiny
from tests.heads.build import RECIPES

CPU = torch.device("cpu")


def best_temperature(logits, labels):
    return TASKS["single"].calibrate(logits, torch.eye(logits.shape[1])[labels])["temperature"]


def weights(run):
    return (run / "model.safetensors").read_bytes()


def test_the_seed_decides_the_model(tiny_cache):
    first, again, other = (
        pipeline.fit_head(tiny_cache, out=out, epochs=2, seed=seed)
        for out, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert weights(first) == weights(again) != weights(other)


def test_training_on_a_cpu_leaves_the_callers_random_numbers_alone(tiny_cache, monkeypatch):
    before, gpu_seeds = torch.get_rng_state(), []
    for name in ("manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, gpu_seeds.append)
    pipeline.fit_head(tiny_cache, epochs=1, folds=0, device="cpu")
    assert gpu_seeds == [] and torch.equal(torch.get_rng_state(), before)


def test_training_needs_neither_backbone_nor_photos_and_never_sees_the_test_split(
    tmp_path, tiny_cache
):
    cache = shutil.copytree(tiny_cache, tmp_path / "kept")
    shutil.rmtree(cache / "test")
    (cache / "extras" / "source.json").unlink()
    script = (
        "import pipeline, sys; pipeline.fit_head('kept', epochs=2); print('timm' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "False", done.stderr


def test_a_small_set_gets_enough_steps_unless_epochs_are_given(tiny_cache):
    features = Features(tiny_cache)
    default, given = (
        Schedule.plan(features, c.resolve(48), np.zeros(0, int))
        for c in (FitConfig(), FitConfig.of(epochs=3))
    )
    assert sum(default.steps) >= 0.9 * RECIPES["comfe", "grounded"].min_steps
    assert len(given.steps) == 3


def test_held_out_images_calibrate_first_and_are_trained_on_after(tiny_cache):
    features = Features(tiny_cache)
    schedule = Schedule.plan(
        features, FitConfig.of(epochs=4, batch_size=8).resolve(48), hold_out(features, 0.15, 0)
    )
    feed = Feed(features, features.ids("train"), ["eval"], CPU)
    epochs = [set(window.ids) for window in schedule.windows(feed, 0, 0)]
    held = set(schedule.held_out)
    assert held and 0 < schedule.holdout_epochs < len(epochs)
    for number, seen in enumerate(epochs):
        assert seen == set(feed.ids) - (held if number < schedule.holdout_epochs else set())


def test_batches_bring_what_was_precomputed_for_their_own_views(tiny_cache):
    features = Features(tiny_cache)
    feed = Feed(features, features.ids("train"), features.training_views, CPU)
    some = features.training_on(feed.ids[::3])
    feed.precompute(lambda tokens: tokens[..., 0], some.ids("train"))
    schedule = Schedule.plan(some, FitConfig.of(epochs=2, batch_size=8).resolve(), np.zeros(0, int))
    batches = list(feed.batches(schedule.windows(feed, 0, 0), 8))
    assert len(batches) == 4
    for batch in batches:
        tokens = features.quantiser.decode(batch, batch["constants"].dtype)
        torch.testing.assert_close(batch["constants"], tokens[..., 0])


def test_groups_are_held_out_whole(tmp_path, tiny_settings):
    for group in range(6):
        for label in ("red", "blue"):
            (folder := tmp_path / "photos" / label / f"{label}{group}").mkdir(parents=True)
            for seed in range(3):
                tiny.draw_photo(label, 10 * group + seed).save(folder / f"{seed}.png")
    features = Features(pipeline.embed("photos", group_by_folder=True, **tiny_settings))
    groups = features.images["group"].to_numpy()
    held = hold_out(features, 0.25, seed=0)
    assert len(held) and set(np.flatnonzero(np.isin(groups, groups[held]))) == set(held)


def test_calibration_recovers_a_known_temperature():
    torch.manual_seed(0)
    logits = 2 * torch.randn(5000, 10)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert best_temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)


def test_a_few_correct_answers_do_not_make_a_model_certain():
    logits = 10 * torch.eye(2).repeat(4, 1)
    temperature = best_temperature(logits, torch.arange(8) % 2)
    assert (logits / temperature).softmax(1).max() == pytest.approx(0.9, abs=0.01)


def test_the_papers_ablations_reach_the_model(tiny_run):
    run = tiny_run(
        recipe="paper",
        epochs=1,
        layers=1,
        parts=3,
        prototypes_per_class=2,
        background_class=False,
        cluster_weight=0,
        prototype_contrast_weight=0.5,
    )
    head = Model.load(run, CPU).head
    assert (len(head.layers), len(head.queries), len(head.prototypes)) == (1, 3, 6)
    columns = (run / "curves.csv").read_text().splitlines()[0].split(",")
    assert "prototype_contrast" in columns and "cluster" not in columns


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"head": "linear", "parts": 4}, "--parts does not apply"),
        ({"entropy_weight": 1}, "--entropy-weight does not apply"),
        ({"recipe": "pdisconet"}, "has no recipe"),
        ({"epochs": 0}, "at least 1"),
        ({"learning_rate": float("nan")}, "--learning-rate"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(settings, message):
    with pytest.raises(pipeline.PipelineError, match=message):
        FitConfig.of(**settings)


def test_a_damaged_or_newer_model_is_refused(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run(), tmp_path / "run")
    (run / "model.safetensors").write_bytes(weights(run)[:-1] + b"?")
    with pytest.raises(pipeline.PipelineError, match="do not match"):
        Model.load(run, CPU)
    (run / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(pipeline.PipelineError, match="version 99"):
        Model.load(run, CPU)


def test_the_rate_follows_the_batch_of_a_large_set_however_the_batch_is_given():
    default, given = (FitConfig.of(**s).resolve(10**6) for s in ({}, {"batch_size": 1024}))
    assert given == default
    assert default.learning_rate == 2 * FitConfig().resolve(1000).learning_rate
    assert FitConfig.of(batch_size=64).resolve(10**6) == FitConfig().resolve(1000)


def test_only_the_default_head_takes_larger_batches_from_50000_images():
    default, linear = (FitConfig.of(head=head).resolve(50_000) for head in ("comfe", "linear"))
    assert (default.batch_size, linear.batch_size) == (256, 64)
    assert default.learning_rate == FitConfig().resolve(1000).learning_rate


def test_a_lone_view_is_shown_once_and_never_compared_with_itself(
    tiny_photos, tiny_settings, monkeypatch, capsys
):
    pipeline.embed(tiny_photos, **tiny_settings | {"views": 0, "probes": 0})
    sizes, original = set(), Step.__call__
    monkeypatch.setattr(
        Step, "__call__", lambda s, b, r: sizes.add(len(b["cls"])) or original(s, b, r)
    )
    run = pipeline.fit_head(recipe="paper", epochs=1, batch_size=8, layers=1)
    assert sizes == {8}
    assert "consistency" not in (run / "curves.csv").read_text()
    assert "consistency loss compares two views" in capsys.readouterr().err
    with pytest.raises(pipeline.PipelineError, match="--views 1"):
        pipeline.fit_head(recipe="paper", consistency_weight=2)
