import hashlib
import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from cache.errors import PipelineError
from stages.data.datasets.download import Download
from stages.data.datasets.food101 import FOOD101
from stages.data.datasets.staging import build_once
from tests.data.photos import write

FILES = {"food-101/meta/train.txt": b"pho/1\n", "food-101/meta/test.txt": b"pho/2\n"}


def archive(files):
    """A tar file. Text in place of a file's bytes makes a link to that path."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


@pytest.fixture
def publish(tmp_path, root, monkeypatch):
    """Serve an archive on the loopback interface, and give a loader that downloads it."""
    monkeypatch.chdir(root)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = tmp_path / "site"
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)
    )
    threading.Thread(target=server.serve_forever, args=[0.01]).start()

    def publish(data, **changes):
        write(site, {"food.tar.gz": data})
        url = f"http://127.0.0.1:{server.server_port}/food.tar.gz"
        download = replace(Download(url, hashlib.md5(data).hexdigest()), **changes)
        return partial(replace(FOOD101, downloads=(download,)), None, tmp_path)

    yield publish
    server.shutdown()
    server.server_close()


def test_a_set_is_downloaded_once(publish, root, tmp_path):
    load = publish(archive(FILES))
    first = load()
    assert (first.root, len(first.photos)) == (root / "data/food-101", 2)
    assert [entry.name for entry in first.root.iterdir()] == ["meta"]
    (tmp_path / "site/food.tar.gz").unlink()
    assert load() == first


def test_a_failed_download_leaves_nothing_and_can_be_repeated(publish, tmp_path):
    with pytest.raises(PipelineError, match="checksum"):
        publish(archive(FILES), md5="0" * 32)()
    load = publish(archive(FILES))
    (tmp_path / "site/food.tar.gz").unlink()
    with pytest.raises(PipelineError, match="404"):
        load()
    assert not any(entry.is_dir() for entry in Path("data").iterdir())
    assert len(publish(archive(FILES))().photos) == 2


@pytest.mark.parametrize("way_out", ["../../escaped", "{root}/escaped", "link"])
def test_an_archive_cannot_unpack_outside_its_folder(publish, root, way_out):
    link = {"link": str(root), "link/escaped": b"x"}
    files = link if way_out == "link" else {way_out.format(root=root): b"x"}
    with pytest.raises(PipelineError, match="outside"):
        publish(archive(FILES | files))()
    assert [entry.name for entry in root.iterdir()] == ["data"]


def test_a_folder_that_we_did_not_make_is_left_alone(publish, root):
    write(root, {"data/food-101/mine.txt": "mine"})
    with pytest.raises(PipelineError, match="Move it away"):
        publish(archive(FILES))()
    assert (root / "data/food-101/mine.txt").exists()


def test_a_folder_is_built_once_and_without_a_killed_runs_draft(root):
    write(root, {".made.partial/half": ""})
    drafts = []

    def fill(draft):
        drafts.append(write(draft, {"whole": ""}))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(build_once, [root / "made"] * 4, [fill] * 4))
    assert (len(drafts), [entry.name for entry in (root / "made").iterdir()]) == (1, ["whole"])
