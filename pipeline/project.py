"""Make the current folder a DVC project."""

import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

from cache.errors import PipelineError
from pipeline.params import PARAMS, default_params
from stages.console import note

IGNORED = ("/data/", "/features/", "/runs/", "/dvc_plots/")


def init() -> None:
    """Make the current folder a DVC project, for `dvc repro`. Files that exist are kept."""
    if subprocess.run(["git", "rev-parse"], capture_output=True, check=False).returncode:
        _run("git", "init", "--quiet")
    if not Path(".dvc").exists():
        in_subfolder = [] if Path(".git").exists() else ["--subdir"]
        _run(sys.executable, "-m", "dvc", "init", "--quiet", *in_subfolder)
    _run(sys.executable, "-m", "dvc", "config", "core.analytics", "false")
    stages = files("pipeline").joinpath("dvc.template.yaml").read_text("utf-8")
    for path, text in ((Path("dvc.yaml"), stages), (PARAMS, default_params())):
        if path.exists():
            note(f"Kept your {path}.")
        else:
            path.write_text(text, "utf-8")
    with Path(".gitignore").open("a+", encoding="utf-8") as file:
        file.seek(0)
        lines = file.read().split("\n")
        if missing := [f"{line}\n" for line in IGNORED if line not in lines]:
            file.writelines(["\n" if lines[-1] else "", *missing])
    print("Set embed.dataset in params.yaml, then run `dvc repro`.")


def _run(*command: str) -> None:
    quiet = os.environ | {"DVC_NO_ANALYTICS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=quiet, check=False)
    if done.returncode:
        raise PipelineError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
