"""`pipeline init`, DVC and the wheel."""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import chdir, nullcontext
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from pipeline.cli import app
from pipeline.project import init
from tests import tiny

ROOT = Path(__file__).parents[2]
STAGES = ["embed", "fit-head", "threshold", "evaluate", "review", "explain"]


@pytest.fixture(autouse=True)
def private_tools(tmp_path_factory, monkeypatch):
    """Git and DVC neither read this machine's settings nor call home."""
    home = tmp_path_factory.mktemp("tools")
    (home / "config").write_text("[core]\ncheck_update = false\n")
    (home / "git").write_text("[user]\nname = Test\nemail = test@example.com\n")
    for name, value in {
        "DVC_NO_ANALYTICS": "1",
        "DVC_GLOBAL_CONFIG_DIR": home,
        "DVC_SITE_CACHE_DIR": home / "site",
        "GIT_CONFIG_GLOBAL": home / "git",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }.items():
        monkeypatch.setenv(name, str(value))


def sh(line):
    done = subprocess.run(line.split(), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def dvc(monkeypatch, capsys, caplog):
    """Like `sh`, but DVC and its stages run in this process, which has done their imports."""
    from dvc.cli import main

    def run_stage(_, line, cwd, **__):
        with chdir(cwd):
            done = CliRunner().invoke(app, line.split()[1:], catch_exceptions=False)
        assert done.exit_code == 0, done.output

    def dvc(words):
        capsys.readouterr(), caplog.clear()
        assert main(words.split()) == 0
        return capsys.readouterr().out + "\n".join(caplog.messages)

    monkeypatch.setattr("dvc.stage.run._run", run_stage)
    # These two hold the streams of whichever test imported DVC.
    monkeypatch.setattr(logging.getLogger("dvc"), "handlers", [])
    monkeypatch.setattr("dvc.ui.disable_colorama", nullcontext)
    return dvc


def stages_run(printed):
    return re.findall(r"^Running stage '(.+)':", printed, re.MULTILINE)


def read(path):
    return yaml.safe_load(Path(path).read_text())


def test_this_repository_is_what_init_writes_plus_its_code():
    """After a change of settings, delete params.yaml and run `pipeline init`."""
    init()
    for name in ("params.yaml", ".dvc/config", ".dvc/.gitignore"):
        assert (ROOT / name).read_text() == Path(name).read_text()
    without_code = re.sub(r" +- (stages/.+|cache)\n", "", (ROOT / "dvc.yaml").read_text())
    assert without_code == Path("dvc.yaml").read_text()
    assert "analytics = false" in Path(".dvc/config").read_text()
    ignored = set((ROOT / ".gitignore").read_text().split())
    assert ignored >= set(Path(".gitignore").read_text().split())
    assert "/dvc.lock" not in ignored, "DVC refuses to run with its lock file ignored"


def test_init_keeps_what_is_there_and_can_be_repeated(monkeypatch):
    sh("git init --quiet")
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    Path("params.yaml").write_text("mine: 1")
    Path(".gitignore").write_text("/runs/\n*.log")
    for _ in range(2):
        init()
        assert Path("params.yaml").read_text() == "mine: 1"
        assert Path(".gitignore").read_text() == "/runs/\n*.log\n/data/\n/features/\n/dvc_plots/\n"
    assert Path(".dvc").is_dir()
    assert not Path(".git").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:dvc")
def test_dvc_in_a_fresh_clone(embed, photos, monkeypatch, dvc):
    origin = Path("origin")
    for code in ("stages", "cache"):  # DVC watches these; they are not run.
        shutil.copytree(ROOT / code, origin / code)
    for name in ("dvc.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"):
        (origin / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, origin / name)
    params = read(ROOT / "params.yaml")
    params["embed"] |= embed.settings | {"dataset": str(photos)}
    params["fit_head"] |= {"epochs": 2, "head": "linear"}
    (origin / "params.yaml").write_text(yaml.safe_dump(params))
    for line in ("init", "add .", "commit -m start", "clone . ../clone"):
        sh(f"git -C origin {line}")
    monkeypatch.chdir("clone")

    assert stages_run(sh("dvc repro")) == STAGES
    lock = Path("dvc.lock").read_text()
    assert stages_run(dvc("repro")) == ["embed"]
    assert Path("dvc.lock").read_text() == lock
    assert "top1" in dvc("metrics show")
    dvc("plots show")
    assert all(plot in Path("dvc_plots/index.html").read_text() for plot in ("loss", "confusion"))
    assert sh("git status --short") == "?? dvc.lock\n"
    sh("git add dvc.lock")
    sh("git commit -m run")

    code = Path("stages/fit_head/train.py")
    code.write_text(code.read_text() + "# Changed.\n")
    assert json.loads(dvc("status --json"))["fit-head"] == [
        {"changed deps": {"stages/fit_head": "modified"}}
    ]
    sh(f"git restore {code}")

    manifest = Path("features/dvc.json").read_text()
    assert stages_run(dvc("exp run -n longer -S fit_head.epochs=3")) == STAGES
    assert Path("features/dvc.json").read_text() == manifest
    longer = read("runs/dvc/model.json"), read("runs/dvc/metrics.json")
    assert {"longer", "top1"} <= set(re.split("[,\n]", dvc("exp show --csv")))

    original = (photo := photos / "train/red/0.jpg").read_bytes()
    tiny.draw_photo("red", 77).save(photo)
    assert stages_run(dvc("repro fit-head")) == STAGES[:2]
    photo.write_bytes(original)
    dvc("exp apply longer")
    assert (read("runs/dvc/model.json"), read("runs/dvc/metrics.json")) == longer
    assert json.loads(dvc("status --json")) == {"embed": ["always changed"]}


def test_the_wheel_holds_every_module_and_data_file(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == {
        path.relative_to(ROOT).as_posix()
        for package in ("cache", "pipeline", "stages")
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
