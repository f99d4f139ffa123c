"""Several workers on one machine. The CPU stands in for each GPU."""

import multiprocessing
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
import torch

from pipeline import PipelineError
from stages.embed import local_gpus
from tests.cache.files import snapshot
from tests.system.servers import wait_until


@pytest.fixture
def workers(monkeypatch):
    """Share out every job between two workers. Return a function that lists those alive."""
    monkeypatch.setattr(local_gpus, "to_share_among", lambda *_: [torch.device("cpu")] * 2)
    others = set(multiprocessing.active_children())
    return lambda: list(set(multiprocessing.active_children()) - others)


def test_only_large_jobs_with_no_named_device_are_shared(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert list(map(str, local_gpus.to_share_among(None, 10**7))) == ["cuda:0", "cuda:1"]
    for device, n_views in [("cuda", 10**7), ("cuda:1", 10**7), (None, 100)]:
        assert not local_gpus.to_share_among(device, n_views)


def test_the_cache_is_the_same_and_no_port_is_opened(
    embed, fixed_photos, fixed_store, workers, monkeypatch
):
    def run_and_look(setup, devices, works, _):
        def look(n_views):
            assert len(workers()) == 2
            for worker in workers():
                assert not worker.daemon  # So it can start decoders.
                assert not psutil.Process(worker.pid).net_connections()
            done.append(n_views)

        run(setup, devices, works, look)

    run, done = local_gpus.run, []
    monkeypatch.setattr(local_gpus, "run", run_and_look)
    assert snapshot(embed(fixed_photos)) == snapshot(fixed_store)
    assert sum(done) == 72
    assert not workers()


def test_a_killed_worker_ends_the_run_which_can_be_resumed(
    embed, fixed_photos, workers, monkeypatch
):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(embed, fixed_photos, images_per_chunk=2)
        wait_until(lambda: len(workers()) == 2 or running.done())
        psutil.Process(workers()[0].pid).kill()
        with pytest.raises(PipelineError, match="process has stopped"):
            running.result(120)
    assert not workers()
    monkeypatch.setattr(local_gpus, "to_share_among", lambda *_: [])
    resumed = embed(fixed_photos, images_per_chunk=2)
    assert snapshot(resumed) == snapshot(embed(fixed_photos, "local", images_per_chunk=2))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signal masks")
def test_workers_that_are_still_starting_leave_ctrl_c_to_their_parent(
    embed, fixed_photos, fixed_store, workers
):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(embed, fixed_photos)
        wait_until(lambda: len(workers()) == 2 or running.done())
        psutil.Process(workers()[0].pid).send_signal(signal.SIGINT)
        assert snapshot(running.result(120)) == snapshot(fixed_store)


def test_a_workers_error_reaches_the_user(embed, fixed_photos, workers, monkeypatch):
    def run_without_photos(setup, devices, works, advance):
        moved = [replace(work, paths=["gone.jpg"] * len(work.paths)) for work in works]
        run(setup, devices[:1], moved, advance)

    run = local_gpus.run
    monkeypatch.setattr(local_gpus, "run", run_without_photos)
    with pytest.raises(PipelineError, match=r"gone\.jpg"):
        embed(fixed_photos)
    assert not workers()
