"""A cache in a bucket, on moto's S3 server."""

import os
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr

import pipeline
from cache import manage, remote
from cache.reader import Cache
from cache.store import LOCK, open_store
from pipeline import PipelineError
from stages.models import folder
from tests.cache.files import snapshot
from tests.cache.fixtures import FIT
from tests.system.servers import HOST, free_port, is_listening, started, wait_until


@pytest.fixture(scope="module")
def s3():
    port = free_port()
    with (
        started("moto.server", "-H", HOST, "-p", port, stderr=subprocess.DEVNULL),
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in {
            "ENDPOINT_URL": f"http://{HOST}:{port}",
            "ACCESS_KEY_ID": "dummy",
            "SECRET_ACCESS_KEY": "dummy",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("no_proxy", HOST)
        wait_until(lambda: is_listening(port))
        yield fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)


@pytest.fixture
def url(s3):
    bucket = uuid.uuid4().hex
    s3.mkdir(bucket)
    return f"s3://{bucket}/caches/discs"


def test_a_caches_whole_life(s3, url, embed, fixed_photos, fixed_store, passes):
    assert embed(fixed_photos, url) == url
    s3.get(url, "downloaded", recursive=True)
    assert snapshot("downloaded") == snapshot(embed(fixed_photos, "zstd", compression="zstd"))

    run = pipeline.fit_head(url, memory_gb=0, **FIT)
    local = pipeline.fit_head(fixed_store, **FIT)
    assert Path(run, folder.WEIGHTS).read_bytes() == Path(local, folder.WEIGHTS).read_bytes()
    assert pipeline.evaluate(run) == pipeline.evaluate(local)

    cache = Cache(url)
    tokens = zarr.open(url, mode="r")["test/eval/tokens"]
    np.testing.assert_array_equal(tokens[:], cache.read("eval", cache.ids("test"))["tokens"])

    chunk = "test/eval/tokens/c.0.0.0"
    s3.pipe(f"{url}/{chunk}", b"short")
    command = [sys.executable, "-m", "pipeline", "cache", "verify", url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, len(done.stderr.splitlines())) == (f"{chunk} is truncated\n", 1), done
    passes()
    embed(fixed_photos, url)
    assert (passes(), manage.verify(url)) == (6, [])

    s3.pipe({f"{url}/notes.txt": b"mine", f"{url}-2/manifest.json": b"mine"})
    assert manage.remove(url) == ["notes.txt"]
    assert [Path(key).name for key in s3.find(url.rpartition("/")[0])] == [
        "manifest.json",
        "notes.txt",
    ]
    with pytest.raises(PipelineError, match="left alone"):
        embed(fixed_photos, url)


def test_the_lease_keeps_out_a_second_writer_and_is_renewed(s3, url, monkeypatch):
    monkeypatch.setattr(remote, "LEASE_SECONDS", 4)
    with open_store(url).lock():
        first = s3.cat(f"{url}/{LOCK}")
        wait_until(lambda: s3.cat(f"{url}/{LOCK}") != first)
        with pytest.raises(PipelineError, match="Another command"), open_store(url).lock():
            pass
    assert s3.find(url) == []


@pytest.mark.parametrize("left", [b"1.0", b""], ids=["by a killed writer", "by copying a folder"])
def test_a_lock_that_was_left_lapses(s3, url, left, monkeypatch):
    monkeypatch.setattr(remote, "SETTLE_SECONDS", 0)
    s3.pipe(f"{url}/{LOCK}", left)
    with open_store(url).lock():
        assert float(s3.cat(f"{url}/{LOCK}")) > 1


def test_only_one_of_two_writers_takes_over_a_lapsed_lease(s3, url, monkeypatch):
    s3.pipe(f"{url}/{LOCK}", b"1.0")
    both_saw_it, both_tried, read = threading.Barrier(2), threading.Barrier(2), remote.Bucket.read

    def read_together(bucket, name):
        if (found := read(bucket, name)) == b"1.0":
            both_saw_it.wait(30)
        return found

    def write(_):
        with suppress(PipelineError), open_store(url).lock():
            both_tried.wait(30)
            return True
        both_tried.wait(30)
        return False

    monkeypatch.setattr(remote.Bucket, "read", read_together)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(write, range(2))) == [False, True]


def test_a_missing_bucket_is_a_message(s3, embed, fixed_photos):
    with pytest.raises(PipelineError, match="Check the bucket"):
        embed(fixed_photos, "s3://no-such-bucket/cache")
