"""No command overwrites or deletes what it did not make."""

import re
import shutil
from pathlib import Path

import pytest

import pipeline
from cache import manage
from cache.quantisers import QUANTISERS
from cache.store import Folder
from pipeline import PipelineError
from tests import tiny
from tests.cache.files import snapshot
from tests.cache.fixtures import FIT


def holding(*names):
    def make(place):
        for path in (place / name for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text('{"mine": 1}')

    return make


def link_to_files(place):
    holding("notes.txt")(place.with_name("target"))
    place.symlink_to("target")


def holding_a_link(place):
    holding("eval/zarr.json")(place.with_name("target"))
    place.mkdir()
    (place / "train").symlink_to("../target")


PLACES = {
    "a file": lambda place: place.write_text("mine"),
    "files": holding("notes.txt"),
    "a download": holding("film.mp4.partial"),
    "another Zarr store": holding("zarr.json", "manifest.json"),
    "another model": holding("model.json", "model.safetensors"),
    "only folders": lambda place: (place / "plots").mkdir(parents=True),
    "a link to files": link_to_files,
    "a dangling link": lambda place: place.symlink_to("nowhere"),
    "a folder with a link": holding_a_link,
}


@pytest.mark.parametrize("make", PLACES.values(), ids=PLACES)
def test_a_place_that_is_not_ours_is_left_alone(embed, fixed_photos, fixed_store, make):
    home = Path("home")
    home.mkdir()
    make(home / "mine")
    before = sorted(home.rglob("*")), snapshot(home)
    with pytest.raises(PipelineError, match="left alone"):
        embed(fixed_photos, home / "mine")
    with pytest.raises(PipelineError, match="left alone"):
        pipeline.fit_head(fixed_store, out=home / "mine", **FIT)
    with pytest.raises(PipelineError, match="not a feature cache"):
        manage.remove(home / "mine")
    assert (sorted(home.rglob("*")), snapshot(home)) == before


def test_a_link_to_an_empty_folder_is_followed(embed, fixed_photos, fixed_store):
    Path("disk").mkdir()
    Path("link").symlink_to("disk")
    embed(fixed_photos, "link")
    assert snapshot("disk") == snapshot(fixed_store)


def test_a_cache_and_a_run_do_not_overwrite_each_other(embed, fixed_photos, store):
    run = pipeline.fit_head(store, **FIT)
    with pytest.raises(PipelineError, match="left alone"):
        embed(fixed_photos, run)
    with pytest.raises(PipelineError, match="left alone"):
        pipeline.fit_head(store, out=store, **FIT)


def test_a_pointer_replaces_only_a_pointer(embed, fixed_photos, store):
    Path("notes.json").write_text("{}")
    with pytest.raises(PipelineError, match=r"notes\.json"):
        embed(fixed_photos, pointer="notes.json")
    assert Path("notes.json").read_text() == "{}"


def test_a_cache_is_not_written_among_the_photos(embed, photos):
    with pytest.raises(PipelineError, match="inside the data set"):
        embed(photos, photos / "features")
    assert not (photos / "features").exists()


def test_an_unknown_storage_is_refused_before_the_data_set_is_read():
    names = ", ".join(QUANTISERS)
    with pytest.raises(PipelineError, match=f"--storage must be one of {names}, not 'int3'"):
        pipeline.embed("nowhere", storage="int3")


@pytest.mark.parametrize("change", [{"size": 64}, {"storage": "fp16"}, {"framing": "centre"}])
def test_a_changed_flag_never_replaces_a_cache(embed, fixed_photos, store, change):
    before = snapshot(store)
    with pytest.raises(PipelineError, match=f"made with {next(iter(change))}"):
        embed(fixed_photos, **change)
    assert snapshot(store) == before
    assert embed(fixed_photos, None, **change) != embed(fixed_photos, None)


def test_other_photos_do_not_replace_a_cache_even_if_one_is_shared(embed, fixed_photos, store):
    others = tiny.save_photos(Path("elsewhere/photos"), [0, 60, 61, 62])
    before = (store / "manifest.json").read_bytes()
    with pytest.raises(PipelineError, match="holds other photos"):
        embed(others)
    assert (store / "manifest.json").read_bytes() == before


def test_a_refused_flag_can_be_corrected_in_the_same_folder(embed, fixed_photos, fixed_store):
    with pytest.raises(PipelineError, match="--size"):
        embed(fixed_photos, size=tiny.SIZE + 1)
    assert snapshot(embed(fixed_photos)) == snapshot(fixed_store)


@pytest.mark.parametrize("key", ["size", "weights", "framing"])
def test_a_model_refuses_features_of_another_kind(embed, fixed_photos, fixed_store, key):
    run = pipeline.fit_head(fixed_store, **FIT)
    other = tiny.save_weights("other.safetensors", seed=1)
    value = {"size": 64, "weights": other, "framing": "centre"}[key]
    features = embed(fixed_photos, **{key: value})
    for command in (pipeline.evaluate, pipeline.explain, pipeline.audit):
        with pytest.raises(PipelineError, match=f"needs features made with {key}"):
            command(run, features=features)


def test_one_writer_at_a_time_but_readers_go_on(embed, fixed_photos, store):
    with Folder(store).lock():
        for command in (lambda: embed(fixed_photos), lambda: manage.remove(store)):
            with pytest.raises(PipelineError, match="Another command is writing"):
                command()
        run = pipeline.fit_head(store, **FIT)
    with Folder(run).lock():
        for command in (lambda: pipeline.fit_head(store, out=run, **FIT), pipeline.evaluate):
            with pytest.raises(PipelineError, match="Another command is writing"):
                command()


def test_a_disk_that_is_too_small_is_refused_with_the_true_size(
    embed, fixed_photos, fixed_store, passes, monkeypatch
):
    n_bytes = sum(len(data) for name, data in snapshot(fixed_store).items() if "/c." in name)
    monkeypatch.setattr(Folder, "free_bytes", lambda folder: n_bytes - 1)
    with pytest.raises(PipelineError, match="Free some space") as refusal:
        embed(fixed_photos)
    assert passes() == 0
    stated = re.search(r"needs ([\d.]+)kB", str(refusal.value))[1]
    assert float(stated) == pytest.approx(n_bytes / 1000, rel=0.02)


def test_rm_deletes_the_cache_and_nothing_else(store):
    twin = shutil.copytree(store, "twin")
    assert manage.remove(twin) == []
    assert not Path(twin).exists()
    mine = ["film.mp4.partial", "notes.txt", "train/eval/plot.png"]
    holding(*mine)(store)
    assert manage.remove(store) == mine
    assert sorted(snapshot(store)) == mine


def test_a_newer_format_is_refused(store):
    (store / "manifest.json").unlink()
    header = store / "zarr.json"
    header.write_text(header.read_text().replace('"format_version": 2', '"format_version": 3'))
    with pytest.raises(PipelineError, match="Upgrade"):
        pipeline.fit_head(store, **FIT)
