from pathlib import Path

import dask.array
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from cache.manage import verify
from cache.reader import Cache
from tests import tiny
from tests.cache.files import flip, tokens_by_path


@pytest.mark.parametrize(
    ("storage", "compression"),
    [("int4", "none"), ("int4", "zstd"), ("int8", "none"), ("fp16", "zstd")],
)
def test_plain_zarr_and_dask_read_what_we_do(embed, photos, storage, compression):
    """The second run leaves a short chunk in the middle of each array."""
    embed(photos, storage=storage, compression=compression, images_per_chunk=32)
    tiny.save_photos(photos / "train", [50])
    cache = Cache(embed(photos, storage=storage, images_per_chunk=32))
    group = zarr.open("store", mode="r")
    for split in ("train", "test"):
        ids = cache.ids(split)
        rows = cache.images["row"].take(ids).to_numpy()
        for view in cache.manifest.views[split]:
            for name, ours in cache.read(view, ids).items():
                lazy = dask.array.from_zarr("store", component=f"{split}/{view}/{name}")
                np.testing.assert_array_equal(group[split][view][name][:][rows], ours)
                np.testing.assert_array_equal(lazy[rows].compute(), ours)
    ids, probes = cache.read_section("probes", "apart")
    rows = cache.images["probes_row"].take(ids).to_numpy()
    np.testing.assert_array_equal(group["probes/apart/cls"][:][rows], probes["cls"])


@given(data=st.data())
def test_rows_come_back_in_the_order_asked_for_with_repeats(tiny_cache, data):
    cache = Cache(tiny_cache)
    ids = data.draw(st.lists(st.integers(0, len(cache.images) - 1), min_size=1, max_size=40))
    everything = cache.read("eval", np.arange(len(cache.images)))
    for name, rows in cache.read("eval", np.array(ids)).items():
        np.testing.assert_array_equal(rows, everything[name][ids])


def test_compression_keeps_every_value_and_every_check(embed, fixed_photos, fixed_store):
    packed = embed(fixed_photos, compression="zstd")
    ours, plain = tokens_by_path(packed), tokens_by_path(fixed_store)
    assert all((ours[path] == plain[path]).all() for path in plain)
    name = "train/eval/tokens/c.0.0.0"
    assert Path(packed, name).stat().st_size < (fixed_store / name).stat().st_size
    assert verify(packed) == []
    flip(Path(packed, name))
    assert verify(packed) == [f"{name} fails its checksum"]


def test_tokens_open_as_a_dequantised_dask_array(fixed_store):
    tokens, photos = pipeline.open_tokens(fixed_store, view="seed1")
    expected = tokens_by_path(fixed_store, "seed1", "train")
    assert (tokens.shape, tokens.numblocks[0]) == ((18, 5, 5, 64), 3)
    for path, found in zip(photos["path"].to_pylist(), tokens.compute(), strict=True):
        np.testing.assert_array_equal(found.reshape(25, 64), expected[path])
    with pytest.raises(pipeline.PipelineError, match="test in eval"):
        pipeline.open_tokens(fixed_store, split="test", view="seed1")
