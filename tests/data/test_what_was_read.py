"""The summary, unlabelled photos, several labels, conflicts, and users' masks."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import pipeline
from cache.manage import verify
from pipeline import PipelineError
from stages.data.datasets.masks import read_values
from stages.data.datasets.model import Annotations, Dataset, Mask, Photo
from stages.data.features import Features
from tests.cache import fixtures
from tests.cache.files import column
from tests.data.photos import blot, catalogued, encoded, opened, picture, write, write_photos

embed, passes = fixtures.embed, fixtures.passes


def table(root, labels):
    write_photos(root, [f"{n:02}.jpg" for n in range(len(labels))])
    rows = "".join(f"{n:02}.jpg,{label}\n" for n, label in enumerate(labels))
    return write(root, {"labels.csv": f"path,label\n{rows}"}) / "labels.csv"


def test_the_summary_comes_before_the_backbone(embed, root, capsys):
    embed(table(root, [*"a" * 10, *"b" * 5, "", ""]), views=0, probes=0)
    before = " ".join(capsys.readouterr().err.partition("Embedding")[0].split())
    assert "class train test a 8 2 b 4 1 (all photos) 12 3" in before
    assert "0 group(s), 0 photo(s) with masks, 2 unlabelled" in before
    assert "never trained on or scored: 15.jpg, 16.jpg" in before


def test_one_class_stops_at_once_unless_it_is_for_testing(embed, root):
    write_photos(root, ["train/good/1.jpg", "train/good/2.jpg", "test/bad/3.jpg"])
    with pytest.raises(PipelineError, match="only one class, good"):
        embed(root)
    assert not Path("store").exists()
    shutil.rmtree(root / "train")
    assert Features(embed(root)).manifest.counts == {"test": 1}


def test_a_class_that_is_all_unreadable_stops_the_run_too(embed, root, passes):
    write(write_photos(root, ["a/1.jpg", "a/2.jpg"]), {"b/3.jpg": "no photo"})
    with pytest.raises(PipelineError, match="only one class, a"):
        embed(root, skip_unreadable=True)
    assert passes() == 0


def test_labelling_a_photo_keeps_its_evaluation_view(embed, root, passes):
    first = Features(embed(table(root, [*"ab" * 5, *[""] * 10]), views=1, probes=0))
    assert first.manifest.counts == {"train": 8, "test": 2, "unlabelled": 10}
    assert (passes(), first.images["label"].null_count) == (2 * 8 + 2 + 10, 10)
    before = first.read("eval", np.arange(20))
    again = Features(embed(table(root, [*"ab" * 11]), views=1, probes=0))
    in_train = [split == "train" for split in again.images["split"].to_pylist()]
    assert passes() == sum(in_train[10:]) + 2
    after = again.read("eval", np.arange(20))
    assert all(after[name].equal(before[name]) for name in before)
    assert not verify("store")


def test_several_labels_are_listed_and_split(embed, root, passes, capsys):
    found = Features(embed(table(root, ["a;b", "a", "b", "c;a"] * 5 + [""]), views=0, probes=6))
    assert found.images["labels"].to_pylist()[-2:] == [["a", "c"], None]
    assert found.images["label"].to_pylist()[:2] == ["a;b", "a"]
    tested = found.images["labels"].take(found.ids("test")).to_pylist()
    assert {label for labels in tested for label in labels} == {*"abc"}
    assert passes() == 21  # Probes ask for a photo's one class, so there are none.
    assert "3 label(s), several to a photo" in capsys.readouterr().err


def test_one_file_under_two_labels_is_neither_trained_on_nor_scored(embed, root, capsys):
    write_photos(root, [f"{label}/{n}.jpg" for label in "ab" for n in range(4)])
    shutil.copy(root / "a/0.jpg", root / "b/again.jpg")
    splits = column(embed(root, views=0, probes=0), "split")
    assert splits["a/0.jpg"] == splits["b/again.jpg"] == "unlabelled"
    assert "a/0.jpg (a) = b/again.jpg (b)" in capsys.readouterr().err


def test_a_copy_of_a_training_photo_is_never_scored(embed, root):
    write_photos(root, [f"{s}/{c}/{n}.jpg" for s in ("train", "test") for c in "ab" for n in "123"])
    shutil.copy(root / "train/a/1.jpg", root / "test/a/copy.jpg")
    run = pipeline.fit_head(embed(root, views=0, probes=0), head="linear", epochs=1)
    pipeline.evaluate(run)
    scored = pq.read_table(run / "predictions.parquet")["path"].to_pylist()
    assert len(scored) == 6 and "test/a/copy.jpg" not in scored


def annotated(root, size, mask, orientation=1, **truth):
    exif = Image.Exif()
    exif[274] = orientation
    write(root, {"a.jpg": encoded(picture(0, size), exif=exif), "mask.png": mask})
    annotations = Annotations(mask=Mask(root / "mask.png", read_values), **truth)
    dataset = Dataset("own", root, [Photo("a.jpg", ("a",), annotations=annotations)])
    return catalogued(dataset, is_own=True).annotations.to_pylist()[0]


@pytest.mark.parametrize("side", [0, 1, 20])
def test_no_finding_vanishes_from_a_large_mask(root, side):
    size = (3000, 2000)
    mask = opened(
        annotated(root, size, blot((1500, 501, 1500 + side, 501 + side), 1, size=size))["mask"]
    )
    assert mask.shape == (683, 1024) and mask.any() == (side > 0)
    assert np.abs(np.argwhere(mask) / mask.shape - [0.25, 0.5]).max(initial=0) < 0.012


def test_boxes_are_a_flat_list_of_shares(root):
    row = annotated(root, (64, 48), blot(level=1), boxes=[(0, 0, 32, 12), (16, 24, 99, 48)])
    assert row["box"] == [0, 0, 0.5, 0.25, 0.25, 0.5, 1, 1]


@pytest.mark.parametrize(("box", "size"), [((0, 0, 8, 8), (64, 48)), ((40, 0, 48, 8), (48, 64))])
def test_a_turned_photos_mask_may_be_as_stored_or_upright(root, box, size):
    mask = opened(annotated(root, (64, 48), blot(box, 1, size=size), orientation=6)["mask"])
    assert mask.shape == (64, 48) and mask[:8, 40:].sum() == mask.sum() == 64


def test_a_mask_that_may_be_misplaced_is_refused_or_named(root, capsys):
    with pytest.raises(PipelineError, match="48x64, which is not the shape of the photo's 64x48"):
        annotated(root, (64, 48), blot(level=1, size=(48, 64)))
    annotated(root, (640, 481), blot(level=1))
    assert "EXIF" not in capsys.readouterr().err
    annotated(root, (64, 48), blot(level=1), orientation=3)
    assert "EXIF turns or mirrors 1 photo(s)" in capsys.readouterr().err
