"""The manual's head, in one file outside the package, through every stage."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pipeline

MANUAL = Path(__file__).parents[2] / "docs" / "heads.md"
SCRIPT = """
import sys
import pipeline
run = pipeline.fit_head(sys.argv[1], head="attention", out="run", queries=3, epochs=30)
pipeline.evaluate(run), pipeline.explain(run), pipeline.audit(run)
print(len(pipeline.Classifier.load(run).explain(sys.argv[2]).parts))
"""


def test_a_head_from_one_file(tiny_cache, tiny_photos):
    source = re.search(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1]
    Path("attention.py").write_text(source, "utf-8")
    Path("attention-1.dist-info").mkdir()
    Path("attention-1.dist-info/METADATA").write_text("Name: attention\nVersion: 1\n")
    Path("attention-1.dist-info/entry_points.txt").write_text(
        "[pipeline.heads]\nattention = attention\n"
    )

    def python(*words):
        paths = os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(Path.cwd())])
        done = subprocess.run(
            [sys.executable, *words],
            capture_output=True,
            text=True,
            env=os.environ | {"PYTHONPATH": paths},
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert int(python("-c", SCRIPT, tiny_cache, tiny_photos / "test/red/100.jpg")) > 0
    assert json.loads(Path("run/metrics.json").read_text())["top1"] > 80
    assert json.loads(Path("run/model.json").read_text())["recipe"]["queries"] == 3
    assert len(json.loads(Path("run/report/contents.json").read_text())["parts"]) == 3
    assert "--queries" in python("-m", "pipeline", "fit-head", "--help")
    with pytest.raises(pipeline.PipelineError, match="import its file"):
        pipeline.evaluate("run")
