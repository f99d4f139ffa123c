import gc
import os
from contextlib import chdir
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import pipeline
from stages.evaluate import plots
from tests import tiny

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports to its maker by default.
if not torch.cuda.is_available():  # Triton then runs its kernels in NumPy.
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core, and so do its commands.
    torch.set_num_threads(int(os.environ.setdefault("OMP_NUM_THREADS", "1")))
gc.set_threshold(100_000)  # As the command line does.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Files of slow tests go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("system", "explain", "decide"))


@pytest.fixture(scope="session")
def real_photos():
    """Partial copies of CUB, Food-101 and Pets, which their licences keep out of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real photos are not beside this checkout")
    return folder


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Commands write to features/ and runs/ in the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module", autouse=True)
def plots_only_where_marked(request):
    """Rendering them takes most of the time of `evaluate`, which many tests call."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("plots"):
            patch.setattr(
                plots, "save", lambda _, stem, **__: stem.parent.mkdir(parents=True, exist_ok=True)
            )
        yield


@pytest.fixture(scope="session")
def tiny_settings(tmp_path_factory):
    """Settings of `embed` for a small backbone with random weights."""
    weights = tiny.save_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")
    return {
        "backbone": tiny.BACKBONE,
        "weights": str(weights),
        "size": tiny.SIZE,
        "probes": 12,
        "images_per_chunk": 16,
    }


@pytest.fixture(scope="session")
def tiny_photos(tmp_path_factory):
    """Three classes, with 16 training and 6 test photos each. Tests must not change them."""
    folder = tmp_path_factory.mktemp("data") / "discs"
    tiny.save_photos(folder / "train", range(16))
    tiny.save_photos(folder / "test", range(100, 106))
    return folder


@pytest.fixture(scope="session")
def tiny_cache(tmp_path_factory, tiny_photos, tiny_settings):
    """Tests must not change it."""
    with chdir(tmp_path_factory.mktemp("embed")):
        return Path(pipeline.embed(tiny_photos, **tiny_settings)).absolute()


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, tiny_cache):
    """Return a function that gives a run with some settings, trained once. Copy it to change it."""

    @cache
    def trained(**settings):
        with chdir(tmp_path_factory.mktemp("fit")):
            settings = {"epochs": 20, "batch_size": 16, "folds": 0, **settings}
            return pipeline.fit_head(tiny_cache, **settings).absolute()

    return trained
