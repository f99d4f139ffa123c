"""Embed does the backbone work that a change needs, and no more."""

import shutil
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from cache.reader import Cache
from pipeline import PipelineError
from stages.backbones.backbone import Backbone
from stages.data.features import photos_folder
from stages.embed.probes import PASSES
from tests import tiny
from tests.cache.files import column, flip, snapshot, tokens_by_path
from tests.cache.fixtures import N_TEST, N_TRAIN, N_VIEWS

MANIFEST = Path("store/manifest.json")


def assert_same_features(one, other):
    for view, split in (("eval", None), ("seed1", "train")):
        ours, theirs = (tokens_by_path(location, view, split) for location in (one, other))
        assert ours.keys() == theirs.keys()
        for path, tokens in ours.items():  # Other batches may round the last bit differently.
            assert F.cosine_similarity(tokens, theirs[path], -1).min() > 0.999, path


def test_a_first_run_embeds_each_view_once(embed, photos, passes):
    embed(photos)
    assert passes() == N_TRAIN * N_VIEWS + N_TEST + 6 * PASSES


def test_a_second_run_changes_nothing(embed, fixed_photos, store, passes):
    before, written = snapshot(store), MANIFEST.stat().st_mtime_ns
    embed(fixed_photos)
    assert (passes(), snapshot(store), MANIFEST.stat().st_mtime_ns) == (0, before, written)


def add(photos):
    tiny.save_photos(photos / "train", [50], ["red"])
    tiny.save_photos(photos / "test", [51], ["red"])


def edit(photos):
    tiny.draw_photo("red", 77).save(photos / "train/red/0.jpg")


def move(source, target):
    return lambda photos: (photos / source).rename(photos / target)


def copy(source, target):
    return lambda photos: shutil.copy(photos / source, photos / target)


@pytest.mark.parametrize(
    ("change", "n_passes"),
    [
        pytest.param(add, N_VIEWS + 1, id="added"),
        pytest.param(edit, N_VIEWS, id="edited"),
        pytest.param(lambda photos: (photos / "train/red/0.jpg").unlink(), 0, id="removed"),
        pytest.param(move("train/red/0.jpg", "train/blue/x.jpg"), 0, id="relabelled"),
        pytest.param(move("train/red/0.jpg", "train/red/x.jpg"), 0, id="renamed"),
        pytest.param(copy("train/red/0.jpg", "train/red/x.jpg"), 0, id="duplicated"),
        pytest.param(move("train/red/0.jpg", "test/red/0.jpg"), 0, id="train to test"),
        pytest.param(
            move("test/red/100.jpg", "train/red/100.jpg"), N_VIEWS - 1, id="test to train"
        ),
    ],
)
def test_a_change_costs_only_its_own_views(embed, photos, passes, change, n_passes):
    embed(photos, probes=0)
    before = MANIFEST.read_bytes()
    change(photos)
    passes()
    embed(photos, probes=0)
    assert passes() == n_passes
    assert MANIFEST.read_bytes() != before
    listed = {path.relative_to(photos).as_posix() for path in photos.rglob("*.jpg")}
    assert column("store", "label") == {path: path.split("/")[1] for path in listed}
    assert column("store", "split") == {path: path.split("/")[0] for path in listed}
    assert_same_features("store", embed(photos, "fresh", probes=0))


def test_removing_and_restoring_a_probed_photo_is_free(embed, photos, store, passes):
    before = MANIFEST.read_bytes()
    probed = next(path for path, row in column(store, "probes_row").items() if row is not None)
    (photos / probed).rename("away.jpg")
    embed(photos)
    assert probed not in column(store, "label")
    Path("away.jpg").rename(photos / probed)
    embed(photos)
    assert (passes(), MANIFEST.read_bytes()) == (0, before)


def test_more_views_embed_only_those_and_fewer_delete_nothing(embed, photos, store, passes):
    embed(photos, views=N_VIEWS)
    assert passes() == N_TRAIN
    embed(photos, views=1)
    assert Cache(store).manifest.views["train"] == ["eval", "seed0"]
    embed(photos, views=N_VIEWS)
    assert passes() == 0
    assert (
        MANIFEST.read_bytes()
        == Path(embed(photos, "fresh", views=N_VIEWS), MANIFEST.name).read_bytes()
    )


def test_a_photo_that_was_away_when_a_view_was_added_gets_that_view(embed, photos, store):
    (photos / "train/red/0.jpg").rename("away.jpg")
    embed(photos, views=N_VIEWS)
    Path("away.jpg").rename(photos / "train/red/0.jpg")
    embed(photos, views=N_VIEWS)
    ours, fresh = (
        tokens_by_path(location, f"seed{N_VIEWS - 1}", "train")["train/red/0.jpg"]
        for location in (store, embed(photos, "fresh", views=N_VIEWS))
    )
    assert F.cosine_similarity(ours, fresh, -1).min() > 0.999


def test_the_photos_folder_can_move(embed, photos, store, passes):
    before = MANIFEST.read_bytes()
    embed(photos)
    assert (passes(), MANIFEST.read_bytes()) == (0, before)
    assert photos_folder(Cache(store).store) == photos


@pytest.mark.parametrize("images_per_chunk", [1, 5, 64])
def test_features_do_not_depend_on_the_chunk_size(embed, photos, store, images_per_chunk):
    assert_same_features(store, embed(photos, "other", images_per_chunk=images_per_chunk))


def test_unreadable_photos_stop_the_run_or_are_recorded(embed, photos, store):
    (photos / "train/red/0.jpg").write_bytes(b"not a photo")
    before = MANIFEST.read_bytes()
    with pytest.raises(PipelineError, match=r"train/red/0\.jpg"):
        embed(photos)
    assert MANIFEST.read_bytes() == before
    embed(photos, skip_unreadable=True)
    assert list(Cache(store).manifest.about["skipped"]) == ["train/red/0.jpg"]
    assert Cache(store).manifest.counts["train"] == N_TRAIN - 1


@pytest.mark.parametrize("lost", ["manifest.json", "images.parquet", "extras/images.parquet"])
def test_splits_that_we_made_outlive_a_damaged_file(embed, lost):
    folder = Path("loose")
    for n_photos in (3, 6, 10):
        embed(tiny.save_photos(folder, range(n_photos)), views=0, probes=0)
    splits = column("store", "split")
    assert splits != column(embed(folder, "fresh", views=0, probes=0), "split")
    flip(Path("store", lost), at=200)
    embed(folder, views=0, probes=0)
    assert column("store", "split") == splits


@pytest.mark.parametrize("storage", ["int4", "int8", "fp16"])
def test_features_that_are_not_finite_are_never_stored(embed, photos, monkeypatch, storage):
    original = Backbone.embed

    def overflowing(backbone, pixels):
        cls, patches = original(backbone, pixels)
        patches[-1, 3, 5] = torch.inf
        return cls, patches

    monkeypatch.setattr(Backbone, "embed", overflowing)
    with pytest.raises(PipelineError, match="not finite"):
        embed(photos, storage=storage, probes=0)
    assert not [name for name in snapshot("store") if name.startswith(("train", "test", "rec"))]
