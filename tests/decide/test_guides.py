"""The guides' commands, run as they are written."""

import csv
import json
import re
import shlex
from pathlib import Path

import onnxruntime
import pytest
import yaml
from PIL import Image
from typer.testing import CliRunner

from pipeline.cli import app
from tests import tiny

pytestmark = pytest.mark.plots
GUIDES = Path(__file__).parents[2] / "docs" / "guides"


def draw(folder, names):
    """Return rows of a path, a class and a number."""
    rows = []
    for name, colour in zip(names, tiny.COLOURS, strict=True):
        Path(folder, name).mkdir(parents=True)
        for seed in range(20):
            tiny.draw_photo(colour, seed).save(path := f"{folder}/{name}/{seed}.jpg")
            rows.append((path, name, seed))
    return rows


def write(path, headings, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([headings, *rows])


@pytest.fixture
def follow(tiny_settings):
    def follow(name, new_photos):
        tiny.save_photos(Path(new_photos), range(300, 302))
        settings = {"embed": tiny_settings, "fit_head": {"epochs": 12, "batch_size": 16}}
        Path("params.yaml").write_text(yaml.safe_dump(settings))
        printed = ""
        for line in re.findall(r"^pipeline (.+)$", (GUIDES / name).read_text(), re.MULTILINE):
            done = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
            assert done.exit_code == 0, line + done.output
            printed += done.stdout
        return printed, Path(json.loads(Path("runs/last.json").read_text())["location"])

    return follow


def test_inspection(follow):
    draw("parts", ["good", "crack", "rust"])
    printed, run = follow("inspection.md", "today")
    assert "false alarm" in printed and "too few photos to promise 95.0%" in printed
    assert "Flag a photo as any defect" in (run / "report/index.html").read_text()
    assert len([path for path in Path("sorted").rglob("*") if path.is_symlink()]) == 6
    about = onnxruntime.InferenceSession("gate.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(about["thresholds"])[0]["classes"] == ["crack", "rust"]


def test_medicine(follow):
    rows = draw("scans", ["normal", "benign", "malignant"])
    write(
        "scans.csv", ["file", "diagnosis", "patient"], [(p, c, f"{c}{n // 2}") for p, c, n in rows]
    )
    printed, _ = follow("medicine.md", "new-scans")
    assert re.search(r"^malignant +16 +\d+ \(\d+ to \d+\)", printed, re.MULTILINE)
    assert len(list(Path("runs").glob("*-cv/plots/*.svg"))) == 3
    assert len(list(Path("why").iterdir())) == 6
    outputs = onnxruntime.InferenceSession("model.onnx").get_outputs()
    assert [output.name for output in outputs][-2:] == ["heatmap", "labels"]


def test_ecology(follow):
    rows = draw("frames", ["empty", "vole", "stoat"])
    write(
        "frames.csv",
        ["path", "label", "site"],
        [(p, c * (n < 16), "ABCD"[n % 4]) for p, c, n in rows],
    )
    bar = Image.new("L", (100, 100))
    bar.paste(255, (0, 92, 100, 100))
    bar.save("bar.png")
    printed, run = follow("ecology.md", "card")
    assert all(re.search(rf"^{site} +12 ", printed, re.MULTILINE) for site in "ABCD")
    assert len((run / "label-next.csv").read_text().splitlines()) == 1 + 12
    assert len(list(Path("sorted").rglob("*.jpg"))) == 6
