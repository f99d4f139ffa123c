import pytest

from cache.errors import PipelineError
from stages.data.datasets.files import find_photos
from tests.data.photos import listed, write, write_photos


def test_class_folders_are_read_as_users_keep_them(load, root, tmp_path, capsys):
    write_photos(
        root, ["007/A.JPG", "007/trip/day 1/b.jpeg", "猫/no-extension", "cafe\u0301/c.png"]
    )
    junk = [".DS_Store", "007/._A.JPG", "__MACOSX/007/a.jpg", "007/Thumbs.db"]
    write_photos(root, [*junk, "007/.ipynb_checkpoints/a.jpg", "cover.jpg", "007/raw.NEF"])
    write(root, {"007/notes.txt": "hello"})
    (root / "linked").symlink_to(write_photos(tmp_path / "elsewhere", ["d.jpg"]))
    (root / "007" / "loop").symlink_to(root)

    dataset = load(root)
    assert (dataset.name, dataset.root, dataset.framing) == ("photos", root, "whole")
    assert listed(dataset) == [
        ("007/A.JPG", "007", None),
        ("007/trip/day 1/b.jpeg", "007", None),
        ("cafe\u0301/c.png", "café", None),
        ("linked/d.jpg", "linked", None),
        ("猫/no-extension", "猫", None),
    ]
    notes = capsys.readouterr().err
    assert all(name in notes for name in ("007/notes.txt", "007/raw.NEF", "cover.jpg"))
    assert "Thumbs" not in notes


@pytest.mark.parametrize(
    ("folder", "split"), [("val", "val"), ("valid", "val"), ("Validation", "val"), ("Test", "test")]
)
def test_split_folders_have_many_spellings(load, root, folder, split):
    write_photos(root, ["training/cat/a.jpg", f"{folder}/cat/b.jpg"])
    assert {photo.split for photo in load(root).photos} == {"train", split}


def test_train_is_a_class_among_other_vehicles(load, root):
    write_photos(root, ["bus/a.jpg", "train/b.jpg"])
    assert listed(load(root)) == [("bus/a.jpg", "bus", None), ("train/b.jpg", "train", None)]


@pytest.mark.parametrize(
    "layout",
    [
        "seg_{split}/{label}",
        "seg_{split}/seg_{split}/{label}",
        "{split}2017/{label}",
        "{split}Set/{label}",
        "{split}/images/{label}",
        "images/{split}/{label}",
        "chest_xray/{split}/{label}",
        "{label}/{split}",
    ],
)
def test_splits_are_not_taken_for_classes(load, root, layout):
    wanted = [
        (f"{layout.format(split=split, label=label)}/a.jpg", label, split)
        for split in ("train", "test")
        for label in ("cat", "dog")
    ]
    assert listed(load(write_photos(root, [path for path, _, _ in wanted]))) == sorted(wanted)


@pytest.mark.parametrize(
    "classes", [("steam_train", "toy_train"), ("test_tube", "train_car", "bus"), ("photos", "art")]
)
def test_classes_are_not_taken_for_splits(load, root, classes):
    dataset = load(write_photos(root, [f"{name}/a.jpg" for name in classes]))
    assert listed(dataset) == sorted((f"{name}/a.jpg", name, None) for name in classes)


@pytest.mark.parametrize(
    ("folders", "unlabelled"),
    [
        (["cat", "dog"], "Unlabeled"),
        (["train/cat", "train/dog"], "test"),
        (["seg_train/cat", "seg_test/cat"], "seg_pred/seg_pred"),
    ],
)
def test_photos_may_have_no_label_yet(load, root, folders, unlabelled):
    dataset = load(write_photos(root, [f"{folder}/a.jpg" for folder in [*folders, unlabelled]]))
    assert [row for row in listed(dataset) if not row[1]] == [(f"{unlabelled}/a.jpg", None, None)]


def test_a_group_spans_classes(load, root):
    write_photos(root, ["ill/ann/a.jpg", "well/ann/b.jpg", "well/c.jpg"])
    assert [p.group for p in load(root, group_by_folder=True).photos] == ["ann", "ann", None]
    assert [p.group for p in load(root).photos] == [None] * 3


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        ([], {}, "no photos"),
        (["train/a.jpg", "test/b.jpg"], {}, "splits, test, train, but no labels"),
        (["images/train/a.jpg", "images/val/b.jpg"], {}, "splits.*no labels"),
        (["train/images/a.jpg", "valid/images/b.jpg"], {}, "splits.*no labels"),
        (["train_images/a.jpg", "test_images/b.jpg"], {}, "splits.*no labels"),
        (["images_001/a.jpg", "images_002/b.jpg"], {}, "no class folders"),
        (["train/a/1.jpg", "train/b/1.jpg", "held/a/2.jpg", "held/b/2.jpg"], {}, "but also held"),
        (
            ["nut/train/ok/a.jpg", "nut/test/ok/a.jpg", "pill/test/ok/a.jpg"],
            {},
            "several data sets",
        ),
        (["cat/a.jpg", "dog/b.jpg"], {"label_column": "dx"}, "--label-column is for tables"),
        (["a.jpg"], {}, "no class folders"),
        (["train/cat/a.jpg", "test/cat/b.jpg", "extra/c.jpg"], {}, "but also extra"),
        (["export/cat/a.jpg", "export/dog/b.jpg"], {}, "pass --dataset .*export"),
        (["cat/a.jpg"], {"group_by_folder": True}, "CLASS/GROUP/PHOTO"),
    ],
)
def test_a_wrong_layout_is_explained(load, root, paths, options, message):
    with pytest.raises(PipelineError, match=message):
        load(write_photos(root, paths), **options)


def test_an_unknown_name_lists_the_names(load):
    with pytest.raises(PipelineError, match="food101, cub"):
        load("food-1o1")


def test_a_folder_with_a_published_name_is_not_mistaken_for_it(load, root, monkeypatch):
    monkeypatch.chdir(write_photos(root, ["cars/old/a.jpg", "cars/new/b.jpg"]))
    with pytest.raises(PipelineError, match=r"--dataset \./cars"):
        load("cars")
    assert len(load("./cars").photos) == 2


def test_find_photos_takes_files_and_folders(root):
    write_photos(root, ["a/x.jpg", "a/deep/y.PNG", "a/.hidden.jpg", "z.dat"])
    found = find_photos([root / "z.dat", root / "a"])
    assert found == [root / "z.dat", root / "a/deep/y.PNG", root / "a/x.jpg"]
    with pytest.raises(PipelineError, match="does not exist"):
        find_photos([root / "absent"])
