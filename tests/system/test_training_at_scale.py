"""Streaming, several processes and sweeps."""

import json
import os
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from stages.data.features import Features
from stages.fit_head import feed, order
from stages.fit_head.feed import Feed
from stages.models import folder
from tests.cache.files import snapshot
from tests.cache.fixtures import FIT
from tests.system.servers import HOST, free_port

CPU = torch.device("cpu")
# `python -m pipeline`, but each process also leaves its images and its final weights.
REPORTING = """
import os, torch
from pipeline.cli import main
from stages.fit_head import run
fit = run.fit
def reporting(feed, *rest, **named):
    head, history = fit(feed, *rest, **named)
    torch.save((feed.ids.tolist(), head.state_dict()), f"rank{os.environ['RANK']}.pt")
    return head, history
run.fit = reporting
main()
"""


def test_streaming_gives_the_very_same_model(tiny_cache, monkeypatch, capsys):
    monkeypatch.setattr(feed, "WINDOW_BYTES", 0)  # Several windows an epoch.
    resident = pipeline.fit_head(tiny_cache, out="resident", **FIT)
    assert "streaming" not in capsys.readouterr().err
    streamed = pipeline.fit_head(tiny_cache, out="streamed", memory_gb=0, **FIT)
    assert "streaming" in capsys.readouterr().err
    assert snapshot(streamed) == snapshot(resident)


@pytest.mark.parametrize("memory_gb", [None, 0])
def test_a_batch_holds_the_views_and_labels_that_its_window_names(fixed_store, memory_gb):
    features = Features(fixed_store)
    ids, views = features.ids("train")[1:], features.manifest.views["train"]
    rng = np.random.default_rng(0)
    (window,) = order.windows(features.blocks(ids), len(views), 20, 20, rng)
    batches = list(Feed(features, ids, views, CPU, memory_gb).batches([window], 5))
    for at, (id, pair) in enumerate(zip(window.ids, window.views, strict=True)):
        for row, view in zip((at % 5, at % 5 + 5), pair, strict=True):
            batch = batches[at // 5]
            assert features.classes[batch["labels"][row, 0]] == features.images["label"][id].as_py()
            for name, array in features.read(views[view], np.array([id])).items():
                assert torch.equal(batch[name][row], array[0])


def test_an_epoch_shows_each_image_once_in_two_different_views():
    blocks = np.split(np.arange(160), 10)
    windows = list(order.windows(blocks, 3, 160, 48, np.random.default_rng(0)))
    ids = np.concatenate([window.ids for window in windows])
    assert sorted(ids) == list(range(160)) != list(ids)
    assert all((window.views[:, 0] != window.views[:, 1]).all() for window in windows)


def test_photos_that_came_sorted_by_class_are_stored_shuffled(tiny_cache):
    features = Features(tiny_cache)
    labels = features.labels(features.classes)
    assert all(len(set(labels[block])) == 3 for block in features.blocks(features.ids("train")))


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_jobs_memory_limit_makes_training_stream(fixed_store, monkeypatch, line, file):
    limit = Path("cgroups", file)
    limit.parent.mkdir(parents=True)
    Path("membership").write_text(line)
    monkeypatch.setattr(feed, "CGROUPS", Path("cgroups"))
    monkeypatch.setattr(feed, "MEMBERSHIP", Path("membership"))
    features = Features(fixed_store)
    for text, home in (("max", CPU), (str(feed.WORKING_BYTES), None)):
        limit.write_text(text)
        assert Feed(features, features.ids("train"), ["eval"], CPU).home == home


def test_torchrun_trains_one_head_in_two_processes(tiny_cache):
    Path("reporting.py").write_text(REPORTING)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += [f"--master-addr={HOST}", f"--master-port={free_port()}", "reporting.py"]
    flags = ["--features", tiny_cache, "--epochs=20", "--batch-size=16", "--head=comfe"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [*launcher, "fit-head", *flags],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | loopback | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert done.returncode == 0, done.stderr
    (run,) = done.stdout.split()
    assert list(Path("runs").glob(f"*/{folder.MODEL}")) == [Path(run, folder.MODEL)]
    (ids, weights), (other_ids, other_weights) = (torch.load(f"rank{n}.pt") for n in (0, 1))
    assert Counter(ids + other_ids) == Counter(Features(tiny_cache).ids("train").tolist())
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    assert pipeline.evaluate()["top1"] > 80


def test_a_sweep_loads_the_cache_once_and_equals_single_runs(fixed_store, monkeypatch):
    loads, original = [], Feed._load
    monkeypatch.setattr(Feed, "_load", lambda *args: loads.append(1) or original(*args))
    rows = pipeline.sweep(fixed_store, seeds=2, vary={"parts": [2, 3]}, **FIT)
    assert len(loads) == 1
    assert [row["settings"] for row in rows] == [{"parts": 2}, {"parts": 3}]
    assert len({run for row in rows for run in row["runs"]}) == 4
    errors = [json.loads(Path(run, folder.METRICS).read_text())["ece"] for run in rows[1]["runs"]]
    assert rows[1]["metrics"]["ece"]["mean"] == statistics.mean(errors)
    assert rows[1]["metrics"]["ece"]["deviation"] == statistics.stdev(errors)
    single = pipeline.fit_head(fixed_store, out="single", parts=3, seed=1, **FIT)
    assert snapshot(single)[folder.WEIGHTS] == snapshot(rows[1]["runs"][1])[folder.WEIGHTS]


def test_blocks_are_joined_into_longer_runs_only_where_the_classes_are_mixed():
    blocks, by_class = np.split(np.arange(64_000), 4000), np.arange(64_000) // 640
    joined = order.runs(blocks, np.random.default_rng(0).permutation(by_class))
    assert len(joined[0]) == 240 and np.array_equal(np.concatenate(joined), np.arange(64_000))
    assert len(order.runs(blocks, by_class)) == 4000
