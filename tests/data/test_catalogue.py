import os
import shutil
import signal
import sys
from concurrent.futures import wait

import psutil
import pytest
import xxhash
from PIL import Image, ImageEnhance

import pipeline
from cache.errors import PipelineError
from stages.data.catalogue import inspections, survey
from stages.data.catalogue.inspector import Inspector
from stages.images.decode_options import DecodeOptions
from stages.images.processes import decoding_processes
from tests.data.photos import catalogued, encoded, picture, write, write_photos

PATHS = [f"{label}/{n:02}.jpg" for label in ("cat", "dog") for n in range(10)]


def column(found, key, value):
    return dict(zip(found.images[key].to_pylist(), found.images[value].to_pylist(), strict=True))


@pytest.fixture
def read(monkeypatch):
    """The paths of the photos that are opened."""
    paths, inspect = [], Inspector.inspect

    def watched(inspector, photo):
        paths.append(photo.path)
        return inspect(inspector, photo)

    monkeypatch.setattr(Inspector, "inspect", watched)
    return paths


def test_the_table_lists_hashed_upright_photos_in_order(load, root, capsys):
    sideways = Image.Exif()
    sideways[274] = 6
    write(write_photos(root, PATHS), {PATHS[0]: (data := encoded(picture(0), exif=sideways))})
    found = catalogued(load(root))
    assert found.images["path"].to_pylist() == PATHS
    assert found.images.drop_columns("split").to_pylist()[0] == {
        "id": 0,
        "path": "cat/00.jpg",
        "hash": xxhash.xxh3_128_hexdigest(data),
        "label": "cat",
        "group": None,
        "width": 48,
        "height": 64,
    }
    assert (found.annotations, found.skipped) == (None, {})
    assert "16 train, 4 test" in capsys.readouterr().err


def test_processes_give_the_same_table_as_threads(load, root, monkeypatch):
    dataset = load(write_photos(root, PATHS))
    by_threads = catalogued(dataset)
    monkeypatch.setattr(inspections, "MIN_PHOTOS_FOR_PROCESSES", 1)
    monkeypatch.setattr(inspections, "LARGE_FILE_BYTES", (root / PATHS[0]).stat().st_size)
    assert catalogued(dataset) == by_threads


def test_unchanged_photos_are_neither_read_nor_compared(load, root, read, monkeypatch):
    kept = []
    first = catalogued(load(write_photos(root, PATHS)), keep_survey=kept.append)
    read.clear()
    monkeypatch.delattr(survey, "shots")
    again = catalogued(load(root), survey=kept[0], previous=first.images, keep_survey=kept.append)
    assert (again, read, len(kept)) == (first, [], 1)


def test_photos_that_were_begun_early_are_read_once(load, root, read):
    dataset = load(write_photos(root, PATHS))
    early = inspections.Inspections(Inspector(root, False, DecodeOptions()), dataset.photos)
    early.begin(early.files[5:])
    assert [file.photo.path for file, _ in early.of(early.files)] == sorted(read) == PATHS


def test_the_bar_starts_from_the_photos_that_were_checked_early(load, root, capsys):
    dataset = load(write_photos(root, PATHS))
    early = inspections.Inspections(Inspector(root, False, DecodeOptions()), dataset.photos)
    early.begin(early.files)
    wait([task for task, _ in early._begun.values()])
    assert len(list(early.of(early.files))) == 20
    assert capsys.readouterr().err.split("\r")[-1].endswith("20/20 [00:00<?, ? photos/s]\n")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signal masks")
def test_processes_that_are_still_starting_leave_ctrl_c_to_their_parent():
    others = psutil.Process().children()
    with decoding_processes(1) as pool:
        (worker,) = (
            child
            for child in psutil.Process().children()
            if child not in others and "--process-name" in child.cmdline()
        )
        worker.send_signal(signal.SIGINT)
        assert pool.submit(os.getpid).result() == worker.pid
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


@pytest.mark.parametrize("out", [None, "cache"])
def test_embed_starts_early_only_on_photos_that_no_cache_knows(
    tiny_photos, tiny_settings, read, monkeypatch, out
):
    begun, begin = [], inspections.Inspections.begin
    monkeypatch.setattr(
        inspections.Inspections, "begin", lambda *both: begun.append(len(both[1])) or begin(*both)
    )
    for _ in range(2):
        pipeline.embed(tiny_photos, out=out, **tiny_settings)
    assert (begun, len(read)) == ([66, 66, 0], 66)


def test_a_killed_process_gives_a_clear_error(load, root, monkeypatch):
    monkeypatch.setattr(inspections, "MIN_PHOTOS_FOR_PROCESSES", 1)
    monkeypatch.setattr(Inspector, "inspect_each", staticmethod(lambda photos: os._exit(1)))
    with pytest.raises(PipelineError, match="checking photos was killed"):
        catalogued(load(write_photos(root, PATHS)))


def test_an_edit_is_noticed_though_its_size_and_time_are_the_same(load, root, read):
    kept, file = [], write(write_photos(root, PATHS), {"cat/x.bmp": encoded(picture(50), "BMP")})
    file /= "cat/x.bmp"
    first = catalogued(load(root), keep_survey=kept.append)
    before = file.stat()
    file.write_bytes(encoded(picture(51), "BMP"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    (root / PATHS[0]).unlink()
    read.clear()
    again = catalogued(load(root), survey=kept[0], previous=first.images)
    assert read == ["cat/x.bmp"]
    assert PATHS[0] not in column(again, "path", "hash")
    assert column(again, "path", "hash")["cat/x.bmp"] != column(first, "path", "hash")["cat/x.bmp"]
    assert column(again, "path", "split").items() <= column(first, "path", "split").items()


def test_a_survey_resumes_from_its_checkpoint(load, root, read, monkeypatch):
    monkeypatch.setattr(survey, "PHOTOS_PER_CHECKPOINT", 15)
    kept, dataset = [], load(write_photos(root, PATHS))
    whole = catalogued(dataset, keep_survey=kept.append)
    read.clear()
    assert catalogued(dataset, survey=kept[0]) == whole
    assert sorted(read) == PATHS[15:]


def test_unreadable_photos_are_listed_together_and_the_rest_is_kept(load, root, read):
    write(write_photos(root, PATHS), {"cat/cut.jpg": encoded(picture(0))[:-200], "dog/0.png": ""})
    (root / "dog/gone.jpg").symlink_to(root / "nowhere")
    kept = []
    with pytest.raises(PipelineError) as raised:
        catalogued(load(root), keep_survey=kept.append)
    read.clear()
    found = catalogued(load(root), survey=kept[0], skip_unreadable=True)
    assert list(found.skipped) == sorted(read) == ["cat/cut.jpg", "dog/0.png", "dog/gone.jpg"]
    assert all(f"{path}: {reason}" in str(raised.value) for path, reason in found.skipped.items())
    assert "--skip-unreadable" in str(raised.value)
    assert found.images["path"].to_pylist() == PATHS


def test_made_splits_stay_put_when_photos_are_added_moved_and_relabelled(load, root):
    first = catalogued(load(write_photos(root, PATHS)))
    write_photos(root, [f"cat/new-{n}.jpg" for n in range(30)], first_seed=100)
    (root / "dog").rename(root / "hound")
    (root / "cat/03.jpg").rename(root / "hound/was-a-cat.jpg")
    again = catalogued(load(root), previous=first.images)
    assert column(again, "hash", "split").items() >= column(first, "hash", "split").items()
    assert again.images["split"].to_pylist().count("test") == 10


def test_near_copies_join_the_groups_that_they_bridge(load, root):
    write_photos(root, ["a/ann/1.jpg", "a/ann/2.jpg", "b/bob/3.jpg", "b/4.jpg", "b/5.jpg"])
    write(root, {"b/bob/1.jpg": encoded(ImageEnhance.Brightness(picture(0)).enhance(0.9))})
    shutil.copy(root / "b/4.jpg", root / "b/6.jpg")
    found = catalogued(load(root, group_by_folder=True))
    groups, splits = column(found, "path", "group"), column(found, "path", "split")
    assert groups["a/ann/2.jpg"] == groups["b/bob/3.jpg"] == "ann"
    assert groups["b/6.jpg"] == groups["b/4.jpg"] != groups["b/5.jpg"] is None
    assert splits["a/ann/2.jpg"] == splits["b/bob/3.jpg"] and splits["b/6.jpg"] == splits["b/4.jpg"]


def test_given_splits_are_kept_and_their_leaks_reported(load, root, capsys):
    write_photos(root, ["train/cat/ann/a.jpg", "val/cat/ann/b.jpg"])
    write(root, {"val/cat/copy.png": encoded(picture(0), "PNG")})
    found = catalogued(load(root, group_by_folder=True))
    assert found.images["split"].to_pylist() == ["train", "val", "val"]
    notes = capsys.readouterr().err
    assert "train/cat/ann/a.jpg = val/cat/copy.png" in notes
    assert "1 group(s) lie in more than one split: ann" in notes


@pytest.mark.parametrize(("folder", "splits"), [("train", {"train", "test"}), ("test", {"test"})])
def test_a_lone_split_folder(load, root, folder, splits):
    write_photos(root / folder, PATHS)
    assert set(catalogued(load(root)).images["split"].to_pylist()) == splits
