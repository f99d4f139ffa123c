import shutil

import pytest


@pytest.fixture
def own_run(tiny_run, tmp_path):
    """Return a function that gives a copy of a tiny run, for a test to change."""
    return lambda **settings: shutil.copytree(
        tiny_run(**settings), tmp_path / f"run{len(settings)}"
    )
