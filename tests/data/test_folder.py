import pytest

from cache.errors import PipelineError
from stages.data.datasets import find_photos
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


def test_a_group_spans_classes(load, root):
    write_photos(root, ["ill/ann/a.jpg", "well/ann/b.jpg", "well/c.jpg"])
    assert [p.group for p in load(root, group_by_folder=True).photos] == ["ann", "ann", None]
    assert [p.group for p in load(root).photos] == [None] * 3


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        ([], {}, "no class folders"),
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
