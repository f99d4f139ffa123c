"""Label files that lie among the photos: tables, COCO and Pascal VOC."""

import json
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from cache.errors import PipelineError
from stages.data.datasets.outlines import Outlines
from tests.data.photos import boxes, listed, write, write_photos

SPLIT_PETS = [("test/1.jpg", "dog", "test"), ("train/1.jpg", "cat", "train")]


def coco(images, annotations, names=("cat", "dog")):
    """Images are names or records, and annotations are (image, category, other fields)."""
    records = [image if isinstance(image, dict) else {"file_name": image} for image in images]
    return json.dumps(
        {
            "images": [{"id": n, "width": 64, "height": 48, **r} for n, r in enumerate(records)],
            "annotations": [
                {"image_id": image, "category_id": category, **fields}
                for image, category, fields in annotations
            ],
            "categories": [{"id": n, "name": name} for n, name in enumerate(names)],
        }
    )


def voc(*names, filename="stale.jpg"):
    box = "<bndbox><xmin>1</xmin><ymin>3</ymin><xmax>10.0</xmax><ymax>20</ymax></bndbox>"
    part = f"<part><name>head</name>{box}</part>"
    objects = "".join(f"<object><name>{name}</name>{part}{box}</object>" for name in names)
    return f"<annotation><filename>{filename}</filename>{objects}</annotation>"


@pytest.mark.parametrize(
    "files",
    [
        {
            "train/metadata.csv": "file_name,label\n1.jpg,cat",
            "test/metadata.jsonl": '{"file_name": "1.jpg", "label": "dog"}',
        },
        {"metadata.csv": "file_name,label\ntrain/1.jpg,cat\ntest/1.jpg,dog"},
        {
            "train/_classes.csv": "filename, cat, dog\n1.jpg, 1, 0",
            "test/_classes.csv": "filename, cat, dog\n1.jpg, 0, 1",
        },
        {"train.csv": "id,label\n1,cat", "test.csv": "id,label\n1,dog"},
        {
            "train/_annotations.coco.json": coco(["1.jpg"], [(0, 0, {})]),
            "test/_annotations.coco.json": coco(["1.jpg"], [(0, 1, {})]),
        },
        {
            "annotations/instances_train2017.json": coco(["1.jpg"], [(0, 0, {})]),
            "annotations/instances_test2017.json": coco(["1.jpg"], [(0, 1, {})]),
            "annotations/captions_test2017.json": '{"images": [], "annotations": []}',
        },
        {"train/1.xml": voc("cat"), "test/1.xml": voc("dog")},
        {"train/annotations/1.xml": voc("cat"), "test/annotations/1.xml": voc("dog")},
    ],
)
def test_label_files_beside_the_photos_are_read(load, root, files):
    write_photos(root, [path for path, _, _ in SPLIT_PETS])
    assert listed(load(write(root, files))) == SPLIT_PETS


def test_a_competitions_test_photos_are_unlabelled(load, root):
    write_photos(root, ["train_images/a.jpg", "test_images/b.jpg"])
    files = {
        "train.csv": "id,label\na,3",
        "test.csv": "id\nb",
        "sample_submission.csv": "id,label\nb,0",
    }
    assert listed(load(write(root, files))) == [
        ("test_images/b.jpg", None, None),
        ("train_images/a.jpg", "3", "train"),
    ]


def test_a_table_with_its_own_headings_is_asked_about(load, root):
    write_photos(root, ["images_part_1/a.jpg", "images_part_2/b.jpg"])
    write(root, {"meta.csv": "image_id,dx\na,mel\nb,nv"})
    with pytest.raises(PipelineError, match=r"meta\.csv.*--label-column.*'dx'"):
        load(root)
    assert [photo.label for photo in load(root, label_column="dx").photos] == ["mel", "nv"]


def test_hugging_faces_objects_give_labels_and_boxes(load, root):
    record = {"file_name": "a.jpg", "objects": {"bbox": [[1, 2, 30, 40]], "categories": [0]}}
    dataset = load(write(write_photos(root, ["a.jpg"]), {"metadata.jsonl": json.dumps(record)}))
    assert (listed(dataset), boxes(dataset)) == (
        [("a.jpg", "0", None)],
        {"a.jpg": [(1, 2, 31, 42)]},
    )


def test_class_folders_stand_if_label_files_agree_or_say_nothing(load, root):
    write_photos(root, ["Cr/a.jpg", "In/b.jpg"])
    write(root, {"metadata.csv": "file_name,text\nCr/a.jpg,A crack", "a.xml": voc("crazing")})
    write(root, {"b.xml": voc("inclusion"), "other.xml": "<settings/>"})
    dataset = load(root)
    assert listed(dataset) == [("Cr/a.jpg", "Cr", None), ("In/b.jpg", "In", None)]
    assert boxes(dataset)["In/b.jpg"] == [(0, 2, 10, 20)]


def test_labels_that_cut_across_folders_are_not_overruled(load, root):
    write_photos(root, ["north/a.jpg", "north/b.jpg", "south/c.jpg"])
    write(root, {"t.csv": "file_name,label\nnorth/a.jpg,fox\nnorth/b.jpg,vole\nsouth/c.jpg,fox"})
    with pytest.raises(PipelineError, match=r"folders.*t\.csv"):
        load(root)
    (root / "t.csv").rename(root / "metadata.csv")
    assert [photo.label for photo in load(root).photos] == ["fox", "vole", "fox"]


def test_a_one_class_detection_set_is_that_class_against_nothing(load, root):
    triangle = {"bbox": [2, 4, 10, 10], "segmentation": [[2, 4, 11, 4, 2, 13]]}
    write_photos(root, ["a.jpg", "b.jpg", "c.jpg"])
    dataset = load(write(root, {"x.json": coco(["a.jpg", "b.jpg"], [(0, 0, triangle)])}))
    assert [photo.labels for photo in dataset.photos] == [("cat",), ("nothing",), None]
    assert boxes(dataset) == {"a.jpg": [(2, 4, 12, 14)]}
    assert dataset.photos[0].annotations.mask.values().sum() == 55


def test_camera_traps_have_groups_and_say_empty_outright(load, root):
    images = [
        {"file_name": "a.jpg", "location": 0, "seq_id": "s1"},
        {"file_name": "b.jpg", "location": 0, "seq_id": "s2"},
        {"file_name": "c.jpg", "location": "hill", "seq_id": "s3"},
        {"file_name": "d.jpg", "corrupt": True},
    ]
    found = [(0, 0, {}), (1, 0, {}), (1, 1, {"bbox_relative": [0.5, 0.5, 0.25, 0.25]})]
    file = write(root, {"x.json": coco(images, found, ["empty", "fox"])}) / "x.json"
    dataset = load(file)
    assert [(p.label, p.group) for p in dataset.photos] == [
        ("empty", "0"),
        ("fox", "0"),
        (None, "hill"),
    ]
    assert boxes(dataset) == {"b.jpg": [(32, 24, 48, 36)]}
    assert [p.group for p in load(file, group_column="seq_id").photos] == ["s1", "s2", "s3"]
    write(root, {"x.json": coco(images[:2], found, ["empty", "fox"])})
    assert [p.group for p in load(file).photos] == ["s1", "s2"]


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_run_lengths_go_down_the_columns(mask):
    runs = [0] * int(mask[0, 0]) + [len(list(run)) for _, run in groupby(mask.T.flat)]
    assert np.array_equal(Outlines(mask.shape[::-1], [(1, {"counts": runs})]).whole(None), mask)


def test_packed_run_lengths_are_signed_differences():
    # 40 is 8 + 32 and takes two characters. The fourth run is 3 less than the second.
    packed, plain = (Outlines((5, 10), [(1, {"counts": c})]) for c in ("X153M", [40, 5, 3, 2]))
    with pytest.raises(ValueError, match="do not add up"):
        Outlines((5, 10), [(1, {"counts": "X154M"})]).whole(None)
    assert np.array_equal(packed.whole(None), plain.whole(None))


def test_the_voc_devkit_layout(load, root):
    write_photos(root, [f"JPEGImages/{name}.jpg" for name in ("train_1", "b", "c", "d")])
    files = {
        "Annotations/train_1.xml": voc("dog", "cat", "cat"),
        "Annotations/renamed.xml": voc(filename="b.jpg"),
        "Annotations/c.xml": voc("cat"),
        "ImageSets/Main/trainval.txt": "train_1\nrenamed\nc\n",
        "ImageSets/Main/val.txt": "c\n",
        "ImageSets/Main/cat_val.txt": "c  1\n",
    }
    assert sorted((p.path[11:], p.labels, p.split) for p in load(write(root, files)).photos) == [
        ("b.jpg", (), "train"),
        ("c.jpg", ("cat",), "val"),
        ("d.jpg", None, None),
        ("train_1.jpg", ("cat", "dog"), "train"),
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.xml": voc("cat")[:-5]}, r"a\.xml as Pascal VOC"),
        ({"a.xml": voc("")}, "no <name>"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY b "cat">]>' + voc("&b;")}, "DOCTYPE"),
        ({"x.json": coco(["a.jpg"], [(0, 0, {})])[:-5]}, "not valid JSON"),
        ({"x.json": coco(["a.jpg"], [(0, 7, {})])}, "unlisted categories: 7"),
        ({"x.json": coco(["a.jpg"], [(0, 0, {})], [None])}, "no name: 0"),
        ({"x.json": coco(["a.jpg"], [(0, 0, {"bbox": [np.nan, 0, 1, 1]})])}, "coordinate nan"),
        ({"x.json": coco([{}], [(0, 0, {})])}, "lacks 'file_name'"),
        ({"x.json": coco(["a.jpg"], [])}, "no labels"),
        ({"x.json": coco(["z.jpg"], [(0, 0, {})])}, "names no photo"),
        ({"x.csv": "id,label\na,cat", "y.csv": "id,label\na,dog"}, r"x\.csv and y\.csv"),
    ],
)
def test_a_faulty_label_file_is_explained(load, root, files, message):
    with pytest.raises(PipelineError, match=message):
        load(write(write_photos(root, ["a.jpg"]), files))
