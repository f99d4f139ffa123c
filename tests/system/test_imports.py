"""Imports run one way, and the command line starts without the heavy ones."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
STAGES = ("embed", "fit_head", "evaluate", "explain", "audit", "decide", "serve")
SHARED = ("images", "data", "backbones", "models", "explanations")  # From the bottom up.
# "stages" stands for its loose modules, which any layer above the cache may use.
LAYERS = {
    "cache": 0,
    "stages": 1,
    **{f"stages.{name}": 2 + place for place, name in enumerate(SHARED)},
    **{f"stages.{name}": 2 + len(SHARED) for name in STAGES},
    "pipeline": 3 + len(SHARED),
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("cache", "stages", "pipeline")
    for path in (ROOT / package).rglob("*.py")
}


def layer(module):
    """The module's name in LAYERS, or None for a library."""
    return max((name for name in LAYERS if f"{module}.".startswith(f"{name}.")), default=None)


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_down_and_no_stage_imports_another():
    assert {path.parent.name for path in ROOT.glob("stages/*/__init__.py")} == {*STAGES, *SHARED}
    wrong = [
        f"{module} imports {name}"
        for module, path in MODULES.items()
        for name in imports(path)
        if name.startswith(("tests.", "benchmarks."))
        or (
            layer(name) not in (None, layer(module))
            and LAYERS[layer(name)] >= LAYERS[layer(module)]
        )
    ]
    assert wrong == []


@pytest.mark.parametrize("stage", ["fit-head", "threshold", "evaluate", "review", "explain"])
def test_dvc_watches_the_code_that_a_stage_runs_and_no_other_stage(stage):
    module = f"decide.{stage}" if stage in ("threshold", "review") else f"{stage}.run"
    reached, pending = set(), [f"stages.{module.replace('-', '_')}"]
    while pending:
        if (module := pending.pop()) not in reached:
            reached.add(module)
            for name in imports(MODULES[module]):
                pending += [m for m in (name, name.rpartition(".")[0]) if m in MODULES][:1]
    deps = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"][stage]["deps"]
    code = [ROOT / dep for dep in deps if dep.startswith(("stages", "cache"))]
    paths = [MODULES[module] for module in reached]
    assert [path for path in paths if not any(map(path.is_relative_to, code))] == []
    assert [dep for dep in code if not any(path.is_relative_to(dep) for path in paths)] == []


@pytest.mark.parametrize("words", [[], ["embed"], ["predict"]], ids=str)
def test_help_imports_nothing_heavy(words):
    """That of `fit-head` does, because the heads' own files declare their settings."""
    command = [sys.executable, "-X", "importtime", "-m", "pipeline", *words, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "timm", "pyarrow", "zarr", "dask", "dvc", "matplotlib"}


def test_photos_can_be_checked_before_pytorch_is_imported():
    script = "import sys, pipeline.api, stages.embed.source; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="Only there does PyTorch use GNU OpenMP.")
@pytest.mark.parametrize(("given", "n_spins"), [({}, 1000), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_pytorch_loads_with_a_short_spin_unless_the_user_chose(given, n_spins):
    command = [sys.executable, "-m", "pipeline", "fit-head", "--help"]
    env = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    env |= given | {"OMP_DISPLAY_ENV": "verbose"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert f"GOMP_SPINCOUNT = '{n_spins}'" in done.stderr


def test_a_command_that_loaded_pytorch_ends_quietly():
    script = "import timm, pipeline.__main__"
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, check=True)
    assert b"fit-head" in done.stdout
    assert done.stderr == b""
