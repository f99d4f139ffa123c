"""A damaged file is never trained on. Verify names it, and embed repairs it."""

import re
import shutil
from pathlib import Path

import pytest

import pipeline
from cache.format import Manifest
from cache.manage import verify
from cache.store import Folder
from pipeline import PipelineError
from tests.cache.files import flip, snapshot, truncate
from tests.cache.fixtures import FIT

CHUNK = "train/seed0/tokens/c.1.0.0"
faults = pytest.mark.parametrize("fault", [Path.unlink, truncate, flip])


@faults
@pytest.mark.parametrize(
    "name",
    [
        CHUNK,
        "train/eval/cls/c.0.0",
        "receipts/train.seed1.2.json",
        "images.parquet",
        "manifest.json",
    ],
)
def test_training_stops_and_embed_repairs(embed, fixed_photos, store, name, fault):
    embed(fixed_photos)  # Now the chunks are on record as checked.
    whole = snapshot(store)
    fault(store / name)
    for memory_gb in (None, 0):
        with pytest.raises(PipelineError, match=re.escape(name)):
            pipeline.fit_head(store, out="run", memory_gb=memory_gb, **FIT | {"epochs": 20})
    assert not Path("run/model.json").exists()
    embed(fixed_photos)
    assert snapshot(store) == whole


@faults
def test_verify_lists_every_damaged_file(embed, fixed_photos, store, passes, fault):
    whole = snapshot(store)
    assert verify(store) == []
    weights = next(name for name in whole if name.endswith(".safetensors"))
    names = [CHUNK, "test/eval/scales/c.0.0", "receipts/probes.apart.0.json", weights]
    for name in names:
        fault(store / name)
    assert [finding.split()[0] for finding in verify(store)] == sorted(names)
    embed(fixed_photos)
    assert passes() == 8 + 6 + 6 * 2
    assert (verify(store), snapshot(store)) == ([], whole)


@faults
@pytest.mark.parametrize("name", ["zarr.json", "train/eval/tokens/zarr.json"])
def test_zarrs_metadata_is_verified_and_repaired(embed, fixed_photos, store, name, fault):
    whole = snapshot(store)
    fault(store / name)
    assert [finding.split()[0] for finding in verify(store)] == [name]
    embed(fixed_photos)
    assert snapshot(store) == whole


@faults
@pytest.mark.parametrize("name", ["checked.json", "extras/survey.parquet", "extras/source.json"])
def test_embed_rebuilds_its_own_notes(embed, fixed_photos, store, passes, name, fault):
    whole = snapshot(store)
    fault(store / name)
    embed(fixed_photos)
    assert (passes(), snapshot(store)) == (0, whole)


def test_a_damaged_shard_index_is_found(store):
    flip(store / CHUNK, at=0)
    assert verify(store) == [f"{CHUNK} has a damaged index"]


def test_rot_that_leaves_no_trace_in_the_file_system_is_repaired_after_verify(
    embed, fixed_photos, store, monkeypatch
):
    embed(fixed_photos)
    whole, entries = snapshot(store), Folder(store).entries()
    monkeypatch.setattr(Folder, "entries", lambda folder: entries)
    flip(store / CHUNK)
    embed(fixed_photos)
    assert verify(store) == [f"{CHUNK} fails its checksum"]
    embed(fixed_photos)
    assert snapshot(store) == whole


def test_no_flipped_bit_changes_what_the_manifest_says(store):
    path, storage = store / "manifest.json", Folder(store)
    original = Manifest.load(storage)
    for at in range(0, path.stat().st_size, 3):
        flip(path, at)
        assert Manifest.load(storage) in (None, original)
        flip(path, at)


def test_a_chunk_of_other_images_is_refused(store):
    for array in ("tokens/c.{}.0.0", "scales/c.{}.0", "cls/c.{}.0", "affine/c.{}.0.0"):
        shutil.copy(*(store / "train/eval" / array.format(number) for number in (0, 1)))
    shutil.copy(*(store / f"receipts/train.eval.{number}.json" for number in (0, 1)))
    with pytest.raises(PipelineError, match="lists other images"):
        pipeline.fit_head(store, **FIT)


@pytest.mark.parametrize("fault", [Path.unlink, flip])
def test_damaged_backbone_weights_do_not_reach_a_run(store, fault):
    fault(next(store.glob("extras/*.safetensors")))
    with pytest.raises(PipelineError, match="extras/backbone"):
        pipeline.fit_head(store, out="run", **FIT)
    assert not Path("run/model.json").exists()
