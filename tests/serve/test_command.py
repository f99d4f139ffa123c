import csv
import json
import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from pipeline import PipelineError
from pipeline.cli import app
from stages.models.prediction import Prediction
from stages.serve.tables import write_table
from tests import tiny


@pytest.fixture
def predict(tiny_run):
    tiny.save_photos(Path("new"), [500])
    return lambda *words: CliRunner().invoke(app, ["predict", "--run", str(tiny_run()), *words])


def test_unreadable_files_are_named_and_the_rest_predicted(predict):
    Path("new/blue/torn.jpg").write_bytes(b"not a photo")
    result = predict("--json", "--top-k", "2", "new")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(r["path"], r["label"]) for r in rows] == [
        (f"new/{c}/500.jpg", c) for c in tiny.COLOURS
    ]
    assert all(len(row["top_labels"]) == 2 for row in rows)
    assert "new/blue/torn.jpg cannot be read" in result.stderr
    assert isinstance(result.exception, PipelineError)


def test_the_table_shows_odd_names_as_escapes(predict):
    Path("new/red/500.jpg").rename(os.fsdecode(b"new/red/\x1b[2J\xff.jpg"))
    result = predict("new")
    assert result.exit_code == 0
    assert "\x1b" not in result.stdout and "xff.jpg" in result.stdout


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.csv", lambda p: list(csv.DictReader(p.read_text("utf-8-sig").splitlines()))),
        ("out.jsonl", lambda p: list(map(json.loads, p.read_text().splitlines()))),
        ("out.parquet", lambda p: pq.read_table(p).to_pylist()),
    ],
)
def test_a_file_replaces_only_our_own(predict, name, read):
    assert predict("new/red", "--out", name, "--top-k", "1").exit_code == 0
    assert predict("new", "--out", name).exit_code == 0
    assert [row["label"] for row in read(Path(name))] == list(tiny.COLOURS)
    Path(name).write_text("path,label\nmine.jpg,red\n")
    assert "left alone" in str(predict("new", "--out", name).exception)
    assert Path(name).read_text() == "path,label\nmine.jpg,red\n"


def test_csv_cells_are_never_formulas():
    row = Prediction("=1+1", "@a", 0.5, -0.1, False, ["@a", "\t-b"], [0.5] * 2, ["@a", "b"])
    write_table(Path("a.csv"), [vars(row)])
    _, row = csv.reader(Path("a.csv").read_text("utf-8-sig").splitlines())
    assert row == ["'=1+1", "'@a", "0.5", "-0.1", "False", "'@a;b", "'\t-b", "0.5"]


def test_namesakes_get_a_picture_each_and_users_files_stay(predict):
    for _ in range(2):  # The second run finds the first one's pictures among the photos.
        assert len(predict("new", "--json", "--explain", "new/why").stdout.splitlines()) == 3
    pictures = sorted(Path("new/why").iterdir())
    assert len({picture.read_bytes() for picture in pictures}) == len(pictures) == 3
    pictures[0].write_text("mine")
    assert "left alone" in str(predict("new", "--explain", "new/why").exception)
    assert pictures[0].read_text() == "mine"
