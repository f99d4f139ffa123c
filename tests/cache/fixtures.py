"""A small data set and its cache, with every setting that the tests count on spelt out."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import pipeline
from stages.backbones.backbone import Backbone
from tests import tiny

N_TRAIN, N_TEST, N_VIEWS = 18, 6, 3
FIT = {
    "head": "comfe",
    "recipe": "paper",
    "epochs": 3,
    "batch_size": 6,
    "layers": 1,
    "hidden": 32,
    "folds": 0,
}


@pytest.fixture(scope="session")
def embed(tiny_settings):
    settings = tiny_settings | {"views": N_VIEWS - 1, "turned_views": 0, "storage": "int8"}
    settings |= {"probes": 6, "images_per_chunk": 8}

    def run(dataset, out="store", **changes):
        return pipeline.embed(dataset, out=out, **settings | changes)

    run.settings = settings
    return run


@pytest.fixture(scope="session")
def fixed_photos(tmp_path_factory):
    """Tests must not change them."""
    folder = tmp_path_factory.mktemp("fixed") / "photos"
    tiny.save_photos(folder / "train", range(N_TRAIN // 3))
    tiny.save_photos(folder / "test", range(100, 100 + N_TEST // 3))
    return folder


@pytest.fixture(scope="session")
def fixed_store(tmp_path_factory, embed, fixed_photos):
    """Tests must not change it."""
    with chdir(tmp_path_factory.mktemp("fixed")):
        return Path(embed(fixed_photos)).absolute()


@pytest.fixture
def photos(fixed_photos, tmp_path):
    return shutil.copytree(fixed_photos, tmp_path / "photos")


@pytest.fixture
def store(fixed_store, tmp_path):
    """A copy, in the place where `embed` writes by default."""
    return shutil.copytree(fixed_store, tmp_path / "store")


@pytest.fixture
def passes(monkeypatch):
    """Return a function that says how many views the backbone has seen since it was last asked."""
    seen = []

    def counting(method):
        def counted(backbone, pixels, *rest, plainly=False):
            seen.append(len(pixels) * (not plainly))
            return method(backbone, pixels, *rest, plainly=plainly)

        return counted

    def since_last():
        total = sum(seen)
        seen.clear()
        return total

    for name in ("embed", "embed_apart"):
        monkeypatch.setattr(Backbone, name, counting(getattr(Backbone, name)))
    return since_last
