"""Imports run one way, and the command line starts without the heavy ones."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
STAGES = ("embed", "fit_head", "evaluate", "explain", "serve")
# "stages" stands for the modules that all stages share.
LAYERS = ("cache", "stages", *(f"stages.{stage}" for stage in STAGES), "pipeline")


def layer(module):
    """The module's place in LAYERS, or -1 for a library."""
    places = (n for n, name in enumerate(LAYERS) if f"{module}.".startswith(f"{name}."))
    return max(places, default=-1)


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_module_imports_a_later_layer():
    assert {path.parent.name for path in ROOT.glob("stages/*/__init__.py")} == set(STAGES)
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path
        for package in ("cache", "stages", "pipeline")
        for path in (ROOT / package).rglob("*.py")
    }
    wrong = [
        f"{module} imports {name}"
        for module, path in modules.items()
        for name in imports(path)
        if layer(name) > layer(module) or name.startswith(("tests.", "benchmarks."))
    ]
    assert wrong == []


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pipeline", "fit-head", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "timm", "pyarrow", "zarr", "dask", "dvc", "matplotlib"}
