import csv
import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache.errors import PipelineError
from stages.data.datasets import load_dataset
from tests.data.photos import catalogued, encoded, listed, picture, write

CLEAN = [("a/1.jpg", "007", "train"), ("a/2.jpg", "NA", "val")]
labels = (
    st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1)
    | st.sampled_from(["007", "NA", "1.0", "null", "a,b", 'the "best"', "x;y", "a\tb"])
).filter(lambda label: label == unicodedata.normalize("NFC", label.strip()))


@given(
    labels=st.lists(labels, min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    header=st.permutations(["path", "label", "group", "notes"]),
)
def test_any_written_table_reads_back_as_typed(
    tmp_path_factory, labels, separator, quoting, newline, encoding, header
):
    folder = tmp_path_factory.mktemp("table")
    rows = [
        {
            "path": f"{n}.jpg",
            "label": label,
            "group": label,
            "notes": "two\nlines" * (newline != "\r"),
        }
        for n, label in enumerate(labels)
    ]
    with (folder / "t.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(
            file, header, delimiter=separator, quoting=quoting, lineterminator=newline
        )
        writer.writeheader()
        writer.writerows(rows)
    pq.write_table(pa.Table.from_pylist(rows), folder / "t.parquet")
    for name in ("t.csv", "t.parquet"):
        photos = load_dataset(str(folder / name), None, folder).photos
        assert [(p.path, p.label, p.group) for p in photos] == [
            (row["path"], row["label"], row["group"]) for row in rows
        ]


@given(st.text('path,label;"\n\r\t\0 /\\.a', max_size=40), st.booleans())
def test_any_text_gives_photos_or_a_message(tmp_path_factory, text, has_header):
    folder = write(tmp_path_factory.mktemp("table"), {"t.csv": "path,label\n" * has_header + text})
    try:
        photos = load_dataset(str(folder / "t.csv"), None, folder).photos
    except PipelineError as error:
        assert "t.csv" in str(error)
    else:
        assert photos and all(photo.path and photo.label for photo in photos)


@pytest.mark.parametrize(
    "text",
    [
        "File Name;Class;Set\na/1.jpg;007;Training\na/2.jpg;NA;valid\n",
        "My photos,,\n,,\npath,label,split\n\na/1.jpg,007,train\n,,\na/2.jpg,NA,val\n\n",
        'path, label, split\n.\\a\\1.jpg, "007", train \n./a/2.jpg, NA, val',
        ",path,label,split\n0,{root}/a/1.jpg,007,train,\n1,a/2.jpg,NA,val,\n",
        "path,label,split\na/1.jpg,007,train\npath,label,split\na/2.jpg,NA,val\na/2.jpg,NA,val\n",
    ],
)
def test_tables_as_people_save_them(load, root, text):
    dataset = load(write(root, {"t.csv": text.format(root=root)}) / "t.csv")
    assert (listed(dataset), dataset.root) == (CLEAN, root)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("a.jpg,cat\n", "no header.*a.jpg,cat"),
        ("path,label\n", "no labelled rows"),
        ("path,label,Label\na.jpg,cat,dog\n", "two columns"),
        ("title\npath,label\na.jpg,cat\nb.jpg,\n", "no label: line 4"),
        ("path,label\na.jpg,cat, black\n", "line 2.*more cells"),
        ('path,label\na.jpg,"cat\nb.jpg,dog\n', "line 2.*quotation mark"),
        ('path,label,notes\na.jpg,cat,"oops\nb.jpg,dog,\n', "line 2.*quotation mark"),
        ("path,label\na.jpg,cat\na.jpg,dog\n", "line 2 and line 3"),
        ("path,label,split\na.jpg,cat,train\nb.jpg,cat,tset\nc.jpg,cat,\n", "line 3.*tset.*line 4"),
        ("path,label\na.jpg,café\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_faulty_table_is_explained(load, root, content, message):
    with pytest.raises(PipelineError, match=message):
        load(write(root, {"t.csv": content}) / "t.csv")


def test_root_says_where_the_photos_are(load, root, tmp_path):
    table = write(tmp_path, {"t.tsv": "path\tlabel\na.jpg\tcat\n"}) / "t.tsv"
    write(root, {"a.jpg": encoded(picture(0))})
    assert len(catalogued(load(table, root)).images) == 1
    with pytest.raises(PipelineError, match="--root"):
        catalogued(load(table), skip_unreadable=True)


def test_unread_columns_and_lookalike_labels_are_named(load, root, capsys):
    load(write(root, {"t.csv": "path,label,patient\na,Cat,1\nb,cat,2\n"}) / "t.csv")
    notes = capsys.readouterr().err
    assert "patient" in notes and "'Cat' and 'cat'" in notes


def write_shard(file, seeds, classes):
    features = {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    images = [{"bytes": encoded(picture(seed)), "path": None} for seed in seeds]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    file.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"image": images, "label": classes}, metadata=metadata), file)


def test_hugging_face_shards_are_unpacked_outside_their_folder(load, root, capsys):
    write_shard(root / "data/train-00000-of-00001.parquet", [0, 1], [1, 0])
    write_shard(root / "validation/0000.parquet", [2, 3], [0, -1])
    before = sorted(root.rglob("*"))
    dataset = load(root)
    assert [((dataset.root / p.path).read_bytes(), p.label, p.split) for p in dataset.photos] == [
        (encoded(picture(0)), "dog", "train"),
        (encoded(picture(1)), "cat", "train"),
        (encoded(picture(2)), "cat", "val"),
    ]
    assert "Leaving out 1 row" in capsys.readouterr().err
    assert sorted(root.rglob("*")) == before


def test_an_edited_shard_is_unpacked_again(load, root):
    for seed in (0, 1):
        pq.write_table(
            pa.table({"img": [encoded(picture(seed))], "label": [7]}), root / "a.parquet"
        )
        dataset = load(root / "a.parquet")
        (photo,) = dataset.photos
        assert (dataset.root / photo.path).read_bytes() == encoded(picture(seed))
        assert (photo.label, photo.split) == ("7", None)


def test_a_faulty_parquet_file_is_explained(load, root):
    with pytest.raises(PipelineError, match="Git LFS"):
        load(write(root, {"a.parquet": "version 1"}) / "a.parquet")
    for columns, message in [({"species": ["x"]}, "no label column"), ({"label": [[1]]}, "single")]:
        pq.write_table(pa.table({"path": ["a.jpg"], **columns}), root / "a.parquet")
        with pytest.raises(PipelineError, match=message):
            load(root / "a.parquet")
