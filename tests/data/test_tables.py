import csv
import json
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache.errors import PipelineError
from stages.data.datasets import ReadOptions, load_dataset
from tests.data.photos import (
    blot,
    boxes,
    catalogued,
    encoded,
    listed,
    mask_files,
    picture,
    write,
    write_masks,
    write_photos,
)

CLEAN = [("a/1.jpg", "007", "train"), ("a/2.jpg", "NA", "val")]
labels = (
    st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1)
    | st.sampled_from(["007", "NA", "1.0", "null", "a,b", 'the "best"', "x;y", "a\tb"])
).filter(lambda label: label == unicodedata.normalize("NFC", label.strip()) and label[0] != "[")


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
    write(folder, {"t.jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)})
    for name in ("t.csv", "t.parquet", "t.jsonl"):
        options = ReadOptions(label_separator="none")
        photos = load_dataset(str(folder / name), None, folder, options).photos
        assert [(p.path, p.label, p.group) for p in photos] == [
            (row["path"], row["label"], row["group"]) for row in rows
        ]


@given(st.text('path,label;"\n\r\t\0 /\\.a', max_size=40), st.booleans())
def test_any_text_gives_photos_or_a_message(tmp_path_factory, text, has_header):
    folder = write(tmp_path_factory.mktemp("table"), {"t.csv": "path,label\n" * has_header + text})
    try:
        photos = load_dataset(str(folder / "t.csv"), None, folder, ReadOptions()).photos
    except PipelineError as error:
        assert "t.csv" in str(error)
    else:
        assert photos and all(photo.path for photo in photos) and any(p.labels for p in photos)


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
        ("", "is empty"),
        ("a.jpg,cat,old\nb.jpg,dog,old\n", "no header.*--label-column.*'2', '3'"),
        ("path,dx,age\na.jpg,mel,30\n", "--label-column.*'dx', 'age'"),
        ("path,label,category\na.jpg,cat,pet\n", "'label', 'category'.*--label-column"),
        ("scan,label\nx,cat\n", "--path-column"),
        ("left,right,label\na.jpg,b.jpg,cat\n", "'left', 'right'.*--path-column"),
        ("id,a,b\nx,1,0\ny,0,-1.0\n", "neither 0 nor 1: line 3"),
        ("path,label,x,y,w,h\na.jpg,cat,1,2,,4\n", "not four numbers: line 2"),
        ("path,label,xmin,ymin,xmax,ymax\na.jpg,cat,9,2,5,4\n", "end before.*line 2"),
        ("path,label\n", "no labelled rows"),
        ("path,label,Label\na.jpg,cat,dog\n", "two columns"),
        ("title\npath,label\na.jpg,cat\n,dog\n", "no path: line 4"),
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
    table = write(tmp_path / "lists", {"t.tsv": "path\tlabel\na.jpg\tcat\n"}) / "t.tsv"
    write(root, {"a.jpg": encoded(picture(0))})
    assert len(catalogued(load(table, root)).images) == 1
    with pytest.raises(PipelineError, match="--root"):
        catalogued(load(table), skip_unreadable=True)


def test_unread_columns_and_lookalike_labels_are_named(load, root, capsys):
    load(write(root, {"t.csv": "path,label,patient\na,Cat.,1\nb,cat,2\n"}) / "t.csv")
    notes = capsys.readouterr().err
    assert "patient" in notes and "'Cat.' and 'cat'" in notes


def write_shard(file, seeds, classes):
    features = {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    images = [{"bytes": encoded(picture(seed)), "path": None} for seed in seeds]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    file.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"image": images, "label": classes}, metadata=metadata), file)


def test_hugging_face_shards_are_unpacked_outside_their_folder(load, root):
    write_shard(root / "data/train-00000-of-00001.parquet", [0, 1], [1, 0])
    write_shard(root / "validation/0000.parquet", [2, 3], [0, -1])
    before = sorted(root.rglob("*"))
    dataset = load(root)
    assert [((dataset.root / p.path).read_bytes(), p.label, p.split) for p in dataset.photos] == [
        (encoded(picture(0)), "dog", "train"),
        (encoded(picture(1)), "cat", "train"),
        (encoded(picture(2)), "cat", "val"),
        (encoded(picture(3)), None, None),
    ]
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
    pq.write_table(pa.table({"path": ["a.jpg"], "kind": ["x"]}), root / "a.parquet")
    with pytest.raises(PipelineError, match=r"no label column.*'kind'"):
        load(root / "a.parquet")


@pytest.mark.parametrize(
    "column",
    [
        {"thumbnail": [encoded(picture(0, (8, 8)))]},
        {"sha256": [bytes(32)]},
        {"small": [encoded(picture(0, (8, 8)))]},
    ],
)
def test_bytes_beside_a_path_are_not_the_photo(load, root, column):
    write_photos(root, ["a.jpg"])
    pq.write_table(pa.table({"path": ["a.jpg"], "label": ["cat"], **column}), root / "t.parquet")
    dataset = load(root / "t.parquet")
    assert (dataset.root, listed(dataset)) == (root, [("a.jpg", "cat", None)])


def test_bytes_are_the_photo_when_the_path_is_only_its_old_name(load, root):
    columns = {"path": ["gone.jpg"], "label": ["cat"], "content": [encoded(picture(0))]}
    pq.write_table(pa.table(columns), root / "t.parquet")
    dataset = load(root / "t.parquet")
    assert (dataset.root / dataset.photos[0].path).read_bytes() == encoded(picture(0))


def test_shards_bring_masks_and_lists_of_class_numbers(load, root):
    features = {"labels": {"feature": {"names": ["cat", "dog"]}, "_type": "Sequence"}}
    columns = {
        "mask": [{"bytes": blot()}, None],
        "image": [{"bytes": encoded(picture(seed))} for seed in (0, 1)],
        "labels": [[1, 0], []],
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), root / "a.parquet")
    first, second = load(root).photos
    assert (first.labels, second.labels, second.annotations) == (("cat", "dog"), (), None)
    assert first.annotations.mask.values().sum() == 16 * 12


def test_a_stray_parquet_file_does_not_hide_the_folders(load, root):
    write_shard(root / "sample.parquet", [0, 1], [0, 1])
    write_photos(root, ["cover.jpg"])
    assert {photo.label for photo in load(root).photos} == {"cat", "dog"}
    (root / "cover.jpg").unlink()
    write_photos(root, ["pie/a.jpg", "ribs/b.jpg"])
    with pytest.raises(PipelineError, match=r"pie, ribs and in sample\.parquet"):
        load(root)
    write_photos(root, ["ribs/c.jpg"])
    assert [photo.label for photo in load(root).photos] == ["pie", "ribs", "ribs"]


PETS = [("images/001.jpg", "cat", None), ("images/002.png", "Fish Crow", None)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "id,label\n001,cat\n002,Fish Crow\n"),
        ("t.csv", "id,label\n1,cat\n2,Fish Crow\n"),
        ("t.csv", "id,Scan,label\n7,001.JPG,cat\n8,002.png,Fish Crow\n"),
        ("t.csv", "path,label\nC:\\me\\images\\001.jpg,cat\n/kaggle/images/002.png,Fish Crow\n"),
        ("t.csv", "image,cat,Fish Crow,UNK\n001,1.0,0.0,0.0\n002,0.0,1.0,0.0\n"),
        ("t.csv", "image,cat,Fish Crow\n001,1.000e+00,0.000e+00\n002,0.000e+00,1.000e+00\n"),
        ("t.csv", "id,label\n001,cat\n002,Fish Crow\n" + "A long footnote. " * 20),
        ("t.csv", "001,cat\n002,Fish Crow\n"),
        ("t.csv", "My pets\ncat;001.jpg\nFish Crow;002.png\n"),
        ("t.txt", "images/001.jpg cat\nimages/002.png   Fish Crow\n"),
        ("t.jsonl", '{"id": 1, "label": "cat"}\n\n{"id": 2, "label": ["Fish Crow"]}\n'),
        ("t.json", '[{"id": "001", "label": "cat"}, {"id": "002", "label": "Fish Crow"}]'),
    ],
)
def test_photos_are_found_however_a_table_names_them(load, root, name, text):
    write_photos(root, [path for path, _, _ in PETS])
    write_masks(root, ["masks/001.png"])
    dataset = load(write(root, {name: text}) / name)
    assert (listed(dataset), mask_files(dataset)) == (PETS, {"images/001.jpg": ["masks/001.png"]})


def test_a_missing_photo_is_not_replaced_by_a_namesake(load, root):
    write_photos(root, ["a.jpg", "b.jpg", "old/c.jpg"])
    dataset = load(write(root, {"t.csv": "path,label\na.jpg,x\nb.jpg,y\nc.jpg,y\n"}) / "t.csv")
    assert dataset.photos[-1].path == "c.jpg"


def test_an_id_in_two_folders_needs_a_reason_to_choose(load, root):
    write_photos(root, ["train/1.jpg", "test/1.jpg"])
    write(root, dict.fromkeys(["train.csv", "t.csv"], "id,label\n1,cat\n"))
    assert listed(load(root / "train.csv")) == [("train/1.jpg", "cat", None)]
    with pytest.raises(PipelineError, match=r"test/1\.jpg, train/1\.jpg.*--root"):
        load(root / "t.csv")


def test_flags_name_the_columns(load, root, capsys):
    write_photos(root, ["part_1/a.jpg", "part_2/b.jpg"])
    write_masks(root, ["drawn/1.png", "drawn/2.png"])
    text = "lesion_id,scan,dx,label,drawing\nL0,a,mel,1,1.png;2.png\nL0,b,nv,2,\n"
    table = write(root, {"t.csv": text}) / "t.csv"
    flags = {"path_column": "scan", "label_column": "DX", "mask_column": "drawing"}
    dataset = load(table, **flags, group_column="lesion_id")
    assert [(p.label, p.group) for p in dataset.photos] == [("mel", "L0"), ("nv", "L0")]
    assert mask_files(dataset) == {"part_1/a.jpg": ["drawn/1.png", "drawn/2.png"]}
    load(table, **flags)
    assert "--group-column 'lesion_id'" in capsys.readouterr().err
    with pytest.raises(PipelineError, match=r"no column 'patient' for --group-column.*'lesion_id'"):
        load(table, **flags, group_column="patient")


def labels_of(load, root, cells, heading="label", **options):
    rows = "".join(f'{n}.jpg,"{cell}"\n' for n, cell in enumerate(cells))
    table = write(root, {"t.csv": f"path,{heading}\n{rows}"}) / "t.csv"
    return [photo.labels for photo in load(table, **options).photos]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["pie", "ribs; pie", ""], [("pie",), ("pie", "ribs"), None]),
        (["No Finding", "Mass", "Mass|Edema"], [("No Finding",), ("Mass",), ("Edema", "Mass")]),
        (["['b', 'a']", "[]", "[x]"], [("a", "b"), (), ("[x]",)]),
        (["Fish Crow", "Crow", "tench, Tinca"], [("Fish Crow",), ("Crow",), ("tench, Tinca",)]),
    ],
)
def test_a_cell_may_hold_several_labels_or_none(load, root, cells, labels):
    assert labels_of(load, root, cells) == labels


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["pie", "ribs", "pie ribs"], " "),
        (["pie", "ribs", "pie,ribs"], ","),
        (["a b", "a c", "b c", "a b c"], " "),
        (["mammal;fox", "mammal;vole"], ";"),
    ],
)
def test_a_doubtful_separator_is_asked_for(load, root, cells, separator):
    with pytest.raises(PipelineError, match=f'--label-separator "{separator}"'):
        labels_of(load, root, cells)
    split = labels_of(load, root, cells, label_separator=separator)
    assert split == [tuple(sorted(cell.split(separator))) for cell in cells]
    assert labels_of(load, root, cells, label_separator="none") == [(cell,) for cell in cells]


def test_one_hot_rows_tell_nothing_there_from_not_labelled(load, root):
    text = "file,mask,cap\na.jpg,1,0\nb.jpg,0,0\nc.jpg,,0\n"
    dataset = load(write(root, {"t.csv": text}) / "t.csv")
    assert [photo.labels for photo in dataset.photos] == [("mask",), ("nothing",), None]
    dataset = load(write(root, {"t.csv": text + "d.jpg,1,1\n"}) / "t.csv")
    assert [photo.labels for photo in dataset.photos] == [("mask",), (), None, ("cap", "mask")]


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,64,48,cat,9,2,12,6\na.jpg,64,48,dog,1,1,3,3",
        "Image Index,Finding Label,Bbox [x,y,w,h],,\na.jpg,cat,9,2,3,4,,\na.jpg,dog,1,1,2,2,,",
        'path,label,bbox\na.jpg,cat,"[9, 2, 3, 4]"\na.jpg,dog,1 1 2 2',
    ],
)
def test_rows_with_boxes_add_up(load, root, text):
    dataset = load(write(root, {"t.csv": text}) / "t.csv")
    assert listed(dataset) == [("a.jpg", "cat;dog", None)]
    assert boxes(dataset) == {"a.jpg": [(9, 2, 12, 6), (1, 1, 3, 3)]}


@pytest.mark.parametrize(
    ("cell", "doubt"), [("1 2 30 40", "corner or a size"), (".5 .5 .1 .1", "fractions")]
)
def test_doubtful_boxes_are_not_guessed(load, root, capsys, cell, doubt):
    assert not boxes(load(write(root, {"t.csv": f"path,label,bbox\na.jpg,cat,{cell}"}) / "t.csv"))
    assert doubt in capsys.readouterr().err


def save_workbook(file, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return book


def test_a_workbook_is_read_as_excel_shows_it(load, root):
    rows = [
        ["Survey"],
        [],
        ["Image", "Class"],
        ["a.jpg", 7],
        ["b.jpg"],
        ["c.jpg", 2.0],
        ["d.jpg", "#N/A"],
    ]
    book = save_workbook(root / "t.xlsx", About=[["Made by", "us"]], Labels=rows)
    book["Labels"]["B4"].number_format = "000"
    book["Labels"].merge_cells("B4:B5")
    book.save(root / "t.xlsx")
    assert [photo.label for photo in load(root / "t.xlsx").photos] == ["007", "007", "2", None]


def test_several_sheets_must_be_splits(load, root):
    first, second = ([["path", "label"], [name, "cat"]] for name in ("a.jpg", "b.jpg"))
    save_workbook(root / "t.xlsx", Train=first, Test=second)
    assert listed(load(root / "t.xlsx")) == [("a.jpg", "cat", "train"), ("b.jpg", "cat", "test")]
    save_workbook(root / "t.xlsx", May=first, June=second)
    with pytest.raises(PipelineError, match="May, June"):
        load(root / "t.xlsx")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.xlsx", "as a workbook"),
        ("t.xls", r"Save it as \.xlsx"),
        ("t.zip", "Unpack"),
        ("t.jsonl", "Line 1.*not valid JSON"),
        ("t.json", "not valid JSON"),
        ("t.xml", "Pass the folder"),
    ],
)
def test_a_file_that_is_not_what_it_says_is_explained(load, root, name, message):
    with pytest.raises(PipelineError, match=message):
        load(write(root, {name: "{oops"}) / name)


def test_a_missing_table_or_root_is_not_found(load, root):
    with pytest.raises(PipelineError, match=r"b\.csv was not found") as refusal:
        load("b.csv")
    assert "food101" not in str(refusal.value)
    with pytest.raises(PipelineError, match=r"--root .*absent was not found"):
        load(write(root, {"t.csv": "path,label\na,b"}) / "t.csv", root / "absent")
