"""Each publisher's layout, on a small made-up tree, and on real copies where we have them."""

import json
import struct
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from cache.errors import PipelineError
from stages.images.decode import decode
from tests.data.photos import catalogued, encoded, listed, opened, picture, write, write_photos

TENCH, GOLDFISH = "tench (n01440764)", "goldfish (n01443537)"


def records(fields, *rows):
    return np.array(list(rows), [(field, object) for field in fields.split()])


def test_food101_loads_from_its_folder_or_the_one_above(load, root):
    own = write(root / "food-101", {"meta/train.txt": "pho/1\n", "meta/test.txt": "pho/2\r\n"})
    for dataset in (load("food101", root), load("food101", own)):
        assert (dataset.root, dataset.framing) == (own, "centre")
        assert listed(dataset) == [
            ("images/pho/1.jpg", "pho", "train"),
            ("images/pho/2.jpg", "pho", "test"),
        ]


def test_a_wrong_or_incomplete_root_is_explained(load, root):
    with pytest.raises(PipelineError, match=r"no meta/train\.txt"):
        load("food101", root)
    with pytest.raises(PipelineError, match=r"incomplete.*test\.txt"):
        load("food101", write(root, {"meta/train.txt": "pho/1\n"}))


def test_a_set_without_a_download_says_what_to_fetch(load, root, monkeypatch):
    monkeypatch.chdir(root)
    with pytest.raises(
        PipelineError, match=r"cars_test_annos_withlabels\.mat in data/stanford_cars"
    ):
        load("cars")


def test_cub_boxes_and_keypoints_become_fractions(load, root):
    files = {
        "images.txt": "1 001.Auk/a.jpg\r\n",
        "classes.txt": "1 001.Auk\n",
        "image_class_labels.txt": "1 1\n",
        "train_test_split.txt": "1 0\n2 1\n",
        "bounding_boxes.txt": "1 16.0 12.0 32.0 99.0\n",
        "parts/parts.txt": "1 back\n2 left eye\n",
        "parts/part_locs.txt": "1 1 0.0 0.0 0\n1 2 32.0 12.0 1\n",
    }
    dataset = load("cub", write_photos(write(root, files), ["images/001.Auk/a.jpg"]))
    assert listed(dataset) == [("images/001.Auk/a.jpg", "001.Auk", "test")]
    assert dataset.keypoint_names == ("back", "left eye")
    (row,) = catalogued(dataset).annotations.to_pylist()
    np.testing.assert_equal(
        row, {"id": 0, "box": [0.25, 0.25, 0.75, 1], "keypoints": [[np.nan] * 2, [0.5, 0.25]]}
    )


def test_pets_trimaps_become_small_masks(load, root):
    trimap = Image.fromarray(np.array([[1, 2, 3]], np.uint8).repeat(200, 1).repeat(300, 0))
    files = {
        "annotations/trainval.txt": "great_dane_1 6 2 1\n",
        "annotations/test.txt": "Bengal_10 2 1 1\n",
        "annotations/trimaps/great_dane_1.png": encoded(trimap, "PNG"),
    }
    write_photos(write(root, files), ["images/great_dane_1.jpg", "images/Bengal_10.jpg"])
    found = catalogued(load("pets", root))
    assert found.images["label"].to_pylist() == ["Bengal", "great_dane"]
    (row,) = found.annotations.to_pylist()
    mask = opened(row["mask"])
    assert (row["id"], mask.shape, mask[0, ::100].tolist()) == (1, (128, 256), [1, 0, 255])


def test_flowers_are_named_and_cut_from_the_blue(load, root):
    savemat(root / "imagelabels.mat", {"labels": [1, 2, 1, 2, 1, 2]})
    savemat(root / "setid.mat", {"trnid": [1, 2], "valid": [3, 4], "tstid": [5, 6]})
    cutout = Image.new("RGB", (64, 48), (0, 0, 254))
    cutout.paste((90, 60, 200), (0, 0, 32, 48))
    write(root, {"segmim/segmim_00005.jpg": encoded(cutout)})
    dataset = load(
        "flowers102", write_photos(root, [f"jpg/image_0000{n}.jpg" for n in range(1, 7)])
    )
    assert [(p.label, p.split) for p in dataset.photos[::2]] == [
        ("pink primrose", split) for split in ("train", "val", "test")
    ]
    (row,) = catalogued(dataset).annotations.to_pylist()
    assert (row["id"], opened(row["mask"])[0, [8, 56]].tolist()) == (4, [1, 0])


def test_aircraft_has_a_banner_and_boxes(load, root):
    files = {
        "data/images_variant_trainval.txt": "0034309 Cessna 172\n",
        "data/images_variant_test.txt": "0056978 F/A-18\n",
        "data/images_box.txt": "0034309 1 1 32 24\n",
    }
    dataset = load("aircraft", write(root, files))
    assert listed(dataset) == [
        ("data/images/0034309.jpg", "Cessna 172", "train"),
        ("data/images/0056978.jpg", "F/A-18", "test"),
    ]
    assert (dataset.banner, dataset.photos[0].annotations.boxes) == (20, [(0, 0, 32, 24)])


def test_cars(load, root):
    (root / "devkit").mkdir()
    cars = records(
        "bbox_x1 bbox_y1 bbox_x2 bbox_y2 class fname",
        (1, 2, 3, 4, 2, "1.jpg"),
        (1, 1, 9, 9, 1, "2.jpg"),
    )
    savemat(root / "devkit/cars_meta.mat", {"class_names": np.array(["Audi A5", "BMW M3"], object)})
    savemat(root / "devkit/cars_train_annos.mat", {"annotations": cars})
    savemat(root / "cars_test_annos_withlabels.mat", {"annotations": cars})
    dataset = load("cars", root)
    assert listed(dataset)[1:3] == [
        ("cars_test/2.jpg", "Audi A5", "test"),
        ("cars_train/1.jpg", "BMW M3", "train"),
    ]
    assert dataset.photos[0].annotations.boxes == [(0, 1, 3, 4)]


def python2_pickle(lists, data=None):
    """A dictionary as Python 2 wrote it. Unpickling it would fail: it names no real module."""

    def item(value):
        if isinstance(value, int):
            return b"K" + bytes([value])
        return b"U" + bytes([len(value)]) + value.encode() + b"q\x02"

    body = b""
    if data:
        body += item("data") + b"cno_such_module\n_reconstruct\nK\x00\x85R(K\x01"
        body += b"T" + struct.pack("<i", len(data)) + data + b"tb"
    for key, values in lists.items():  # Long lists are written in batches.
        body += item(key) + b"]q\x03(" + item(values[0]) + b"e"
        body += b"(" + b"".join(map(item, values[1:])) + b"e"
    return b"\x80\x02}q\x01(" + body + b"u."


@pytest.mark.parametrize(
    "folder",
    ["cifar-10-batches-bin", "cifar-10-batches-py", "cifar-100-binary", "cifar-100-python"],
)
def test_cifar_is_unpacked_with_nothing_unpickled(load, root, folder):
    images = [picture(seed, (32, 32)) for seed in (0, 1)]
    first, second = (np.asarray(image).transpose(2, 0, 1).tobytes() for image in images)
    tens = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    hundreds = ["train", "test"]
    files = {
        "cifar-10-batches-bin": {
            "batches.meta.txt": "cat\ndog\n\n",
            **{f"{name}.bin": b"\1" + first + b"\0" + second for name in tens},
        },
        "cifar-100-binary": {
            "fine_label_names.txt": "cat\ndog\n",
            **{f"{name}.bin": b"\7\1" + first + b"\7\0" + second for name in hundreds},
        },
        "cifar-10-batches-py": {
            "batches.meta": python2_pickle({"label_names": ["cat", "dog"]}),
            **dict.fromkeys(tens, python2_pickle({"labels": [1, 0]}, first + second)),
        },
        "cifar-100-python": {
            "meta": python2_pickle({"fine_label_names": ["cat", "dog"]}),
            **dict.fromkeys(
                hundreds,
                python2_pickle({"fine_labels": [1, 0], "coarse_labels": [7, 7]}, first + second),
            ),
        },
    }[folder]
    write(root / folder, files)
    dataset = load("cifar100" if "100" in folder else "cifar10", root)
    tests = [photo for photo in dataset.photos if photo.split == "test"]
    assert len(dataset.photos) == 2 * (len(files) - 1)
    assert [photo.label for photo in tests] == ["dog", "cat"]
    assert [decode(dataset.root / photo.path).image for photo in tests] == images


@pytest.mark.parametrize("labels", ["folders", "devkit", "kaggle"])
def test_imagenet_is_tested_on_its_validation_photos(load, root, labels):
    own = root / ("ILSVRC/Data/CLS-LOC" if labels == "kaggle" else "imagenet")
    val = f"val/{'n01443537/' * (labels == 'folders')}ILSVRC2012_val_00000001.JPEG"
    write_photos(own, ["train/n01440764/a.JPEG", val])
    if labels == "kaggle":
        solution = "ImageId,PredictionString\nILSVRC2012_val_00000001,n01443537 1 2 3 4 \n"
        write(root, {"LOC_val_solution.csv": solution})
    if labels == "devkit":
        data = own / "ILSVRC2012_devkit_t12/data"
        write(data, {"ILSVRC2012_validation_ground_truth.txt": "450\n"})
        synsets = records("ILSVRC2012_ID WNID", (449, "n01440764"), (450, "n01443537"))
        savemat(data / "meta.mat", {"synsets": synsets})
    assert listed(load("imagenet", root)) == [
        ("train/n01440764/a.JPEG", TENCH, "train"),
        (val, GOLDFISH, "test"),
    ]


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("imagenet-v2", "imagenetv2-matched-frequency-format-val/1/a.jpeg"),
        ("imagenet-sketch", "sketch/n01443537/sketch_0.JPEG"),
        ("imagenet-r", "imagenet-r/n01443537/art_0.jpg"),
        ("imagenet-a", "imagenet-a/n01443537/0.0_cat _ cat_0.9.jpg"),
    ],
)
def test_imagenets_test_sets_share_its_class_names(load, root, name, path):
    write(write_photos(root, [path]), {f"{path.split('/')[0]}/README.txt": "about"})
    images = catalogued(load(name, root)).images
    assert images.select(["label", "split"]).to_pylist() == [{"label": GOLDFISH, "split": "test"}]


def coco(*names):
    square, line = [0, 0, 31, 0, 31, 47, 0, 47], [1, 1, 2, 2]
    images = [{"id": n, "file_name": f, "width": 64, "height": 48} for n, f in enumerate(names)]
    part = {"image_id": 0, "category_id": 4, "iscrowd": 0, "segmentation": [square, line]}
    return json.dumps({"images": images, "annotations": [part]})


def test_partimagenet_takes_pdiscoformers_split_if_it_is_there(load, root, capsys):
    names = ["n01440764_1.JPEG", "n01440764_2.JPEG"]
    write_photos(write(root, {"train.json": coco(*names)}), [f"train/n01440764/{n}" for n in names])
    assert [photo.split for photo in load("partimagenet", root).photos] == [None, None]
    assert "For PDiscoFormer's split" in capsys.readouterr().err

    split = f"0\t1\t9\tn01440764\t{names[0]}\n1\t0\t9\tn01440764\t{names[1]}\n"
    found = catalogued(
        load("partimagenet", write(root, {"train_test_split_pimagenet_ood.txt": split}))
    )
    assert found.images["split"].to_pylist() == ["test", "train"]
    (row,) = found.annotations.to_pylist()
    assert opened(row["part_mask"])[9, [9, 50]].tolist() == [5, 0]
    assert opened(row["mask"]).mean() == 0.5


def test_partimagenet_seg_trains_on_train_and_val(load, root):
    files = {
        f"annotations/{s}/{s}.json": coco("n01440764_1.JPEG") for s in ("train", "val", "test")
    }
    assert listed(load("partimagenet-seg", write(root, files))) == [
        ("images/test/n01440764_1.JPEG", TENCH, "test"),
        ("images/train/n01440764_1.JPEG", TENCH, "train"),
        ("images/val/n01440764_1.JPEG", TENCH, "train"),
    ]


@pytest.mark.parametrize(
    ("name", "folder", "n_classes", "splits"),
    [
        ("cub", "", 50, {"train": 1500, "test": 1389}),
        ("food101", "", 10, {"train": 3750, "test": 1250}),
        ("pets", "", 3, {"train": 300, "test": 300}),
        ("flowers102", "flowers-102-metadata", 102, {"train": 1020, "val": 1020, "test": 6149}),
    ],
)
def test_real_copies_load(load, real_photos, name, folder, n_classes, splits):
    photos = load(name, real_photos / folder).photos
    assert len({photo.label for photo in photos}) == n_classes
    assert Counter(photo.split for photo in photos) == splits
