import dask.array
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from cache.reader import Cache
from tests import tiny


@pytest.mark.parametrize("storage", ["int4", "int8", "fp16"])
def test_plain_zarr_and_dask_read_what_we_do(embed, photos, storage):
    """The second run leaves a short chunk in the middle of each array."""
    embed(photos, storage=storage, images_per_chunk=32)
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
    ids, probes = cache.read_section("probes", "regions")
    rows = cache.images["probes_row"].take(ids).to_numpy()
    np.testing.assert_array_equal(group["probes/regions/cls"][:][rows], probes["cls"])


@given(data=st.data())
def test_rows_come_back_in_the_order_asked_for_with_repeats(tiny_cache, data):
    cache = Cache(tiny_cache)
    ids = data.draw(st.lists(st.integers(0, len(cache.images) - 1), min_size=1, max_size=40))
    everything = cache.read("eval", np.arange(len(cache.images)))
    for name, rows in cache.read("eval", np.array(ids)).items():
        np.testing.assert_array_equal(rows, everything[name][ids])
