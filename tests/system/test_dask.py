"""A cluster's cache is the same as a local run's."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from distributed import Client

from pipeline import PipelineError
from stages.embed import schedulers
from tests.cache.files import snapshot
from tests.system.servers import HOST, free_port, is_listening, started, wait_until

NO_DASHBOARD = ("--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0")
# The worker's first chunk stops half written, and stays so until the test kills the worker.
STALL = """
import itertools, pathlib, threading
from cache.store import Folder
write, counter = Folder.write, itertools.count()
def stalling(folder, name, *pieces):
    if next(counter) == 2:
        pathlib.Path("stalled").touch()
        threading.Event().wait()
    write(folder, name, *pieces)
Folder.write = stalling
"""


@pytest.fixture
def cluster():
    """Yield a scheduler's process and address, and a function that starts a worker."""
    with ExitStack() as stack:
        port = free_port()
        address = f"tcp://{HOST}:{port}"
        scheduler = stack.enter_context(started("dask", "scheduler", "--port", port, *NO_DASHBOARD))
        wait_until(lambda: is_listening(port))

        def worker(*arguments):
            options = ("--nthreads", 1, "--no-nanny", *NO_DASHBOARD, *arguments)
            return stack.enter_context(started("dask", "worker", address, *options))

        yield scheduler, address, worker


def test_two_workers_of_which_one_is_killed(embed, fixed_photos, cluster):
    scheduler, address, worker = cluster
    Path("stall.py").write_text(STALL)
    doomed, _ = worker("--preload", "stall.py"), worker()
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(embed, fixed_photos, scheduler=address, images_per_chunk=2)
        try:
            wait_until(lambda: Path("stalled").exists() or running.done())
            assert not running.done(), running.result()
            doomed.kill()
            running.result(120)
        finally:
            scheduler.kill()
    assert snapshot("store") == snapshot(embed(fixed_photos, "local", images_per_chunk=2))


def test_a_scheduler_with_no_workers_and_then_gone(embed, fixed_photos, cluster, monkeypatch):
    scheduler, address, _ = cluster
    notes = []
    monkeypatch.setattr(schedulers, "note", lambda text: (notes.append(text), scheduler.kill()))
    monkeypatch.setattr(schedulers, "CONNECT_SECONDS", 2)
    with pytest.raises(PipelineError, match="scheduler has gone"):
        embed(fixed_photos, scheduler=address)
    assert "Waiting for workers" in notes[0]
    with pytest.raises(PipelineError, match="Cannot reach a dask scheduler"):
        embed(fixed_photos, scheduler=address)


def test_a_tls_address_without_a_certificate(embed, fixed_photos, cluster, monkeypatch):
    _, address, _ = cluster
    monkeypatch.setattr(schedulers, "CONNECT_SECONDS", 1)
    with pytest.raises(PipelineError, match="Cannot reach"):
        embed(fixed_photos, scheduler=address.replace("tcp", "tls"))


@pytest.mark.parametrize(("name", "gpu"), [("host-0", 0), ("host-1", 1), ("a-b-3", 1)])
def test_a_worker_takes_the_gpu_that_ends_its_name(monkeypatch, name, gpu):
    monkeypatch.setattr("distributed.get_worker", lambda: SimpleNamespace(name=name))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert schedulers.worker_device(None) == torch.device("cuda", gpu)
    assert schedulers.worker_device("cpu").type == "cpu"
