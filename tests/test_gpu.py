"""What only a CUDA device runs. On one, every other test runs there too."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch

import pipeline
from stages.data.features import Features
from stages.devices import Graphed, upload
from stages.fit_head import feed, order, step
from tests.heads.build import VARIANTS
from tests.test_devices import CPU, GPU, SAMPLING, losses_of_steps

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

NCCL_JOB = """
import torch, torch.distributed as dist
from stages.fit_head import processes
from tests.heads.build import RECIPES
from tests.test_devices import GPU, losses_of_steps
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=GPU)
processes.world_size = lambda: 2
losses_of_steps(next(iter(RECIPES)), GPU)
dist.destroy_process_group()
"""


def keep_busy():
    """Queue work that lasts until the host is well ahead, which is when a race shows."""
    torch.cuda._sleep(10**8)


@pytest.mark.parametrize("n_images", [0, 10**12], ids=["graph", "compiled"])
@pytest.mark.parametrize("key", VARIANTS, ids="-".join)
def test_a_captured_step_equals_an_eager_one(key, n_images, monkeypatch, capsys):
    captured = losses_of_steps(key, GPU, n_images)
    assert "failed" not in capsys.readouterr().err
    monkeypatch.setattr(step, "EAGER_STEPS", 100)
    assert captured == pytest.approx(losses_of_steps(key, GPU), rel=0.03)


def test_a_captured_step_draws_the_patches_that_an_eager_one_does(monkeypatch, capsys):
    captured = losses_of_steps(SAMPLING, GPU, has_noise=True)
    assert "failed" not in capsys.readouterr().err
    monkeypatch.setattr(step, "EAGER_STEPS", 100)
    assert captured == pytest.approx(losses_of_steps(SAMPLING, GPU, has_noise=True), rel=0.03)


def test_a_capture_that_fails_goes_on_eagerly_and_spoils_no_later_one(capsys):
    def waiting(inputs):
        return inputs["x"] * inputs["x"].sum().item() + 0 * torch.rand_like(inputs["x"])

    for function, n_notes in ((waiting, 1), (lambda inputs: inputs["x"] ** 2, 0)):
        with closing(Graphed(function, GPU, n_eager=1)) as graphed:
            found = [graphed({"x": torch.tensor([x], device=GPU)}).item() for x in (1.0, 2.0, 3.0)]
        assert found == [1, 4, 9]
        assert capsys.readouterr().err.count("Capturing a CUDA graph failed") == n_notes
    torch.cuda.empty_cache()


def test_a_process_group_ends_after_its_kernels_were_captured(request):
    done = subprocess.run(
        [sys.executable, "-c", NCCL_JOB],
        cwd=request.config.rootpath,
        timeout=120,
        capture_output=True,
    )
    assert done.returncode == 0 and b"failed" not in done.stderr, done.stderr.decode()


def test_an_upload_is_not_overwritten_while_it_waits_to_be_read():
    keep_busy()
    sums = [upload(torch.full((2**20,), n).pin_memory(), GPU).sum() for n in range(20)]
    assert torch.stack(sums).tolist() == [n * 2**20 for n in range(20)]


@pytest.mark.parametrize("home", [GPU, CPU, None], ids=str)
def test_a_busy_gpu_is_fed_what_the_cpu_is(tiny_cache, home, monkeypatch):
    def batches(device, home):
        monkeypatch.setattr(feed, "_home", lambda *arguments: home)
        fed = feed.Feed(features, ids, features.manifest.views["train"], device)
        windows = order.windows(features.blocks(ids), 2, 480, 16, np.random.default_rng(0))
        keep_busy()
        return list(fed.batches(windows, 4))

    features = Features(tiny_cache)
    ids = features.ids("train")
    torch.testing.assert_close(
        batches(GPU, home), batches(CPU, CPU), rtol=0, atol=0, check_device=False
    )


@pytest.mark.parametrize("options", [{}, {"size": "176x80", "tile": 64}], ids=["whole", "tiled"])
@pytest.mark.parametrize("is_long", [False, True])
def test_a_busy_gpu_stores_what_the_cpu_does(
    tiny_photos, tiny_settings, options, is_long, monkeypatch, capsys
):
    def embedded(device):
        settings = tiny_settings | {"storage": "fp16", "turned_views": 1, "images_per_chunk": 4}
        features = Features(
            pipeline.embed(tiny_photos, out=device[:4], device=device, **settings | options)
        )
        views = features.manifest.views["train"]
        return torch.cat([features.read(v, features.ids("train"))["tokens"] for v in views]).float()

    expected, replay = embedded("cpu"), Graphed.__call__
    if is_long:
        monkeypatch.setattr("stages.embed.embedder.VIEWS_TO_REPAY_PROCESSES", 0)
        monkeypatch.setattr("stages.backbones.cuda.VIEWS_TO_REPAY_FUSING", 0)
    monkeypatch.setattr(Graphed, "__call__", lambda *args: keep_busy() or replay(*args))
    assert torch.cosine_similarity(embedded("cuda:0"), expected, dim=-1).mean(1).min() > 0.998
    assert "failed" not in capsys.readouterr().err
