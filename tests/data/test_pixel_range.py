"""One rule scales a data set, and its models scale by it too."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeline
from pipeline import Classifier, PipelineError
from stages.data.features import Features
from stages.images.decode import decode
from tests.cache import fixtures
from tests.cache.files import column, snapshot
from tests.data.deep import PATIENT, dicom, png, tiff, tones
from tests.data.photos import catalogued, distance, encoded, picture, write

embed, passes = fixtures.embed, fixtures.passes
QUICK = {"views": 0, "probes": 0}


def deep(seed, white, black=0, dtype="u2", colour=False):
    values = (black + (white - black) * tones(seed, colour)).astype(dtype)
    return png(values) if dtype == "u2" else tiff(values)


def dark_and_bright(root, split="train", first_seed=0, **options):
    whites = {"dark": 1000, "bright": 4000}
    files = {
        f"{split}/{label}/{seed}.png": deep(seed + white, white, **options)
        for label, white in whites.items()
        for seed in range(first_seed, first_seed + 4)
    }
    return write(root, files)


def test_brightness_that_differs_between_photos_still_does(load, root, capsys):
    decoding = catalogued(load(dark_and_bright(root))).decoding
    assert "--pixel-range 0:4095" in capsys.readouterr().err
    dark, bright = (decode(deep(0, white), decoding=decoding).image for white in (1000, 4000))
    assert np.mean(bright) / np.mean(dark) == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize(
    ("black", "white", "dtype", "chosen"),
    [
        (-1000, 3000, "i2", "-1024:3072"),
        (29_000, 31_000, "u2", "28928:30976"),
        (0, 0.9, "f4", "0:1"),
    ],
)
def test_signed_offset_and_float_sets_get_a_round_range(load, root, black, white, dtype, chosen):
    write(root, {f"{n % 2}/{n}.tif": deep(n, white, black, dtype) for n in range(6)})
    assert catalogued(load(root)).decoding.pixel_range == chosen


def test_files_of_several_depths_look_alike(load, root):
    files = [deep(0, 1023), deep(0, 4095), deep(0, 36863, 32768), deep(0, 65535)]
    files.append(png((255 * tones()).round().astype("u1")))
    write(root, {f"{n % 2}/{n}.png": data for n, data in enumerate(files)})
    decoding = catalogued(load(root)).decoding
    for data in files:
        assert distance(decode(data, decoding=decoding).image, decode(files[-1]).image) < 1


def test_test_photos_have_no_say_in_the_range(load, root, capsys):
    write(dark_and_bright(root), {f"test/dark/{n}.png": deep(n, 60_000) for n in range(20)})
    assert catalogued(load(root)).decoding.pixel_range == "0:4095"
    assert "20 photo(s) have values beyond that range" in capsys.readouterr().err


def test_pages_bands_and_cut_jpegs_are_named(load, root, capsys):
    pages = tiff(np.zeros((3, 6, 8), "u1"), photometric="minisblack")
    bands = tiff(np.zeros((6, 8, 5), "u1"), photometric="rgb", planarconfig="contig")
    write(root, {"a/p.tif": pages, "b/b.tif": bands, "b/c.jpg": encoded(picture(0))[:-5]})
    catalogued(load(root))
    notes = capsys.readouterr().err
    assert "up to 3 pages" in notes and "up to 2 band(s)" in notes and "they are: b/c.jpg" in notes


def test_the_range_stays_when_a_few_photos_are_added_and_goes_when_most_are(embed, root, passes):
    embed(dark_and_bright(dark_and_bright(root), "test", 10), **QUICK)
    passes()
    embed(write(root, {"train/bright/hot.png": deep(50, 7000)}), **QUICK)
    assert (passes(), Features("store").encoding.pixel_range) == (1, "0:4095")
    embed(write(root, {f"train/bright/h{n}.png": deep(60 + n, 7000) for n in range(9)}), **QUICK)
    assert (passes(), Features("store").encoding.pixel_range) == (26, "0:16383")


def test_a_cache_of_version_1s_scaling_is_updated_not_mixed(embed, root, passes):
    write(dark_and_bright(root), {"train/dark/plain.jpg": encoded(picture(0))})
    old = Features(embed(root, pixel_range="version-1", **QUICK))
    splits = column("store", "split")
    passes()
    new, n_passes, fresh = Features(embed(root, **QUICK)), passes(), embed(root, "fresh", **QUICK)
    assert (n_passes, new.encoding.pixel_range, column("store", "split")) == (8, "0:4095", splits)
    ids = np.arange(9)
    assert (new.short_hashes(ids) == old.short_hashes(ids)).all()
    expected = Features(fresh).read("eval", ids)["cls"]
    assert new.read("eval", ids)["cls"] == pytest.approx(expected, abs=0.01)


def test_another_page_is_embedded_anew(embed, root, passes):
    stacks = (np.uint8([255 * tones(n), 255 * tones(n + 9)]) for n in range(4))
    write(root, {f"{n % 2}/{n}.tif": tiff(stack) for n, stack in enumerate(stacks)})
    first = Features(embed(root, **QUICK)).read("eval", np.arange(4))["cls"]
    second = Features(embed(root, page=2, **QUICK)).read("eval", np.arange(4))["cls"]
    assert passes() == 8 and not first.allclose(second, atol=0.01)


@pytest.mark.parametrize("colour", [False, True])
def test_files_images_and_arrays_are_scaled_as_in_training(embed, root, colour):
    dark_and_bright(dark_and_bright(root, colour=colour), "test", 10, colour=colour)
    run = pipeline.fit_head(embed(root, **QUICK), head="linear", epochs=20)
    values = (1000 * tones(99, colour)).astype("u2")
    Path("dark.png").write_bytes(png(values))
    shown = (values * (255 / 4095)).round().astype("u1")
    with Image.open("dark.png") as image:
        sources = [shown, "dark.png", image, values, values.astype("f4"), values / 4095, 4 * values]
        *alike, brighter = (p.novelty for p in Classifier.load(run).predict(sources))
    assert alike == pytest.approx([alike[0]] * 6, abs=1e-4) and abs(brighter - alike[0]) > 1e-3

    foreign = write(Path("foreign"), {f"test/dark/{n}.png": deep(70 + n, 1000) for n in range(3)})
    with pytest.raises(PipelineError, match="0:4095"):
        pipeline.evaluate(run, embed(foreign, "other", **QUICK))
    assert "top1" in pipeline.evaluate(run, embed(foreign, "other", pixel_range="0:4095", **QUICK))


def test_no_patient_field_reaches_a_cache(embed, root, capsys):
    files = {f"{n % 2}/{n}": dicom((4095 * tones(n)).astype("u2")) for n in range(4)}
    embed(write(root, files | {"0/cut.dcm": files["0/0"][:-900]}), skip_unreadable=True, **QUICK)
    assert len(Features("store").images) == 4
    written = b"".join(Path("store", name).read_bytes() for name in snapshot("store"))
    assert PATIENT.encode() not in written + capsys.readouterr().err.encode()


@pytest.mark.parametrize("setting", [{"pixel_range": "9:1"}, {"bands": "1,2"}, {"bands": 0}])
def test_a_wrong_setting_is_refused(embed, root, setting):
    with pytest.raises(PipelineError, match="must be"):
        embed(root, **setting)
