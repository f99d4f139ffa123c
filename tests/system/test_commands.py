"""The command line, as a user meets it."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from pipeline.cli import main
from tests.cache.files import flip
from tests.cache.fixtures import FIT


def flags(settings):
    return " ".join(f"--{name.replace('_', '-')}={value}" for name, value in settings.items())


@pytest.fixture
def cli(monkeypatch, capsys):
    """Return the exit code or message, standard output and standard error. A traceback raises."""

    def run(line):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["pipeline", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    monkeypatch.setenv("THP_MEM_ALLOC_ENABLE", "1")  # Else `main` leaves it set.
    return run


def test_each_command_takes_the_last_ones_output_and_says_so(cli, embed, photos):
    _, cache, _ = cli(f"embed --dataset photos {flags(embed.settings)}")
    assert Path(cache.strip()).parent == Path("features")
    shutil.copytree(photos / "test", "only-test/test")
    assert cli(f"embed --dataset only-test {flags(embed.settings)}")[0] == 0

    _, first, notes = cli(f"fit-head {flags(FIT)}")
    assert f"Using the last cache, {cache.strip()}." in notes
    _, second, _ = cli(f"fit-head {flags(FIT)} --seed 1")
    assert first != second
    code, metrics, notes = cli("evaluate --json")
    assert f"Using the last run, {second.strip()}." in notes
    assert (code, json.loads(metrics)) == (
        0,
        json.loads(Path(second.strip(), "metrics.json").read_text()),
    )


def test_cache_ls_verify_and_rm(cli, fixed_store):
    assert "no caches here" in cli("cache ls")[2]
    for name in ("whole", "begun"):
        shutil.copytree(fixed_store, f"features/{name}")
    Path("features/begun/manifest.json").unlink()
    Path("features/notes.txt").touch()
    _, begun, whole = cli("cache ls")[1].splitlines()
    assert "unfinished" in begun
    assert all(fact in whole for fact in ("features/whole", "18 train", "int8", "eval seed0 seed1"))

    assert cli("cache verify features/whole")[:2] == (0, "features/whole is whole.\n")
    flip(Path("features/whole/test/eval/cls/c.0.0"))
    message, findings, _ = cli("cache verify features/whole")
    assert "1 damaged file" in message
    assert findings == "test/eval/cls/c.0.0 fails its checksum\n"

    assert cli("cache rm features/whole")[0] == cli("cache rm features/begun")[0] == 0
    assert list(Path("features").iterdir()) == [Path("features/notes.txt")]


def test_a_tilde_that_the_shell_left_means_home(cli, embed, photos, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    cli(f"embed --dataset photos {flags(embed.settings)} --out=~/cache")
    cli(f"fit-head --features=~/cache --out=~/run {flags(FIT)}")
    assert cli("evaluate --run=~/run")[0] == 0
    assert Path("home/run/metrics.json").exists()
    assert not Path("~").exists()


def test_a_sweep_prints_a_table_for_each_setting(cli, store):
    code, table, _ = cli("sweep --features store --head linear --seeds 2 --vary epochs=1,2")
    titles = [line.split()[:3] for line in table.splitlines() if line.startswith("epochs")]
    assert (code, titles) == (0, [[f"epochs={n}", "mean", "deviation"] for n in (1, 2)])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("embed --dataset nowhere", "nowhere was not found"),
        ("embed --dataset photos --storage int3", "--storage must be one of"),
        ("embed --dataset photos --views -1", "--views must be at least 0"),
        ("embed --dataset photos --backbone vit_huge_typo", "no model called"),
        ("embed --dataset photos --weights absent.safetensors", "Cannot read --weights"),
        ("embed --dataset photos --weights file.txt", "not a whole .safetensors"),
        ("embed --dataset photos {tiny} --out file.txt/cache", "Cannot write to file.txt/cache"),
        ("embed --dataset photos {tiny} --out nosuch://cache", "Cannot open nosuch://cache"),
        ("embed --dataset photos {tiny} --scheduler nosuch://x", "Cannot reach a dask scheduler"),
        ("embed --dataset photos {tiny} --pointer photos", "photos is not a file that"),
        ("fit-head", "No cache to use"),
        ("fit-head --features photos", "not a feature cache"),
        ("fit-head --features file.txt", "file.txt is not a file that"),
        ("fit-head --features store --head forest", "--head must be one of"),
        ("fit-head --features store --out s3://bucket/run", "local folder"),
        ("fit-head --features store --out file.txt/run", "Cannot write to file.txt/run"),
        ("evaluate", "No run to use"),
        ("evaluate --run store", "holds no model"),
        ("sweep --features store --vary colour=red", "should name a setting"),
        ("sweep --features store --vary epochs=one", "whole number"),
        ("sweep --features store --vary epochs=1 --vary epochs=2", "epochs twice"),
        ("sweep --features store --vary memory_gb=0,1", "does not change the model"),
        ("sweep --features store --seeds 0", "at least 1"),
        ("cache ls photos", "not a feature cache"),
        ("cache verify nowhere", "not a feature cache"),
        ("cache rm photos", "not a feature cache"),
    ],
)
def test_a_mistake_gets_one_message(cli, embed, photos, store, line, cause):
    Path("file.txt").write_text("mine")
    message, output, _ = cli(line.format(tiny=flags(embed.settings)))
    assert message.startswith("Error: ")
    assert cause in message
    assert output == ""
