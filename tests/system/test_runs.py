"""A run that we named is never replaced by a different model."""

import os
from pathlib import Path

import pytest

import pipeline
from cache.atomic import replacing
from tests import tiny
from tests.cache.files import snapshot

QUICK = {"head": "linear", "epochs": 1}


def test_a_changed_cache_gets_a_new_run_and_the_same_model_keeps_its_own(embed, photos):
    embed(photos, None)
    first = pipeline.fit_head(**QUICK)
    pipeline.explain()
    before = snapshot(first)
    assert pipeline.fit_head(**QUICK) == first
    embed(photos, None, views=0)
    second = pipeline.fit_head(**QUICK)
    embed(tiny.save_photos(photos / "train", [50]).parent, None)
    third = pipeline.fit_head(**QUICK)
    assert pipeline.fit_head(**QUICK) == third
    assert sorted(Path("runs").glob("*seed*")) == [first, second, third]
    assert snapshot(first) == before


def test_a_run_that_the_user_named_is_replaced_and_says_what_went(fixed_store, capsys):
    pipeline.evaluate(pipeline.fit_head(fixed_store, out="mine", **QUICK))
    pipeline.fit_head(fixed_store, out="mine", seed=1, **QUICK)
    assert "deleting its metrics.json" in capsys.readouterr().err


def test_work_in_a_read_only_folder_succeeds_or_is_refused_before_it_starts(
    embed, fixed_photos, passes, monkeypatch, capsys
):
    """Permissions do not bind the root user, whom tests often run as, so they are simulated."""
    access, here = os.access, Path.cwd()
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != here and access(path, mode))
    with pytest.raises(pipeline.PipelineError, match="not a writable folder"):
        embed(fixed_photos, pointer="pointer.json")
    assert passes() == 0
    run = pipeline.fit_head(embed(fixed_photos), out="run", **QUICK)
    assert "name run in later commands" in capsys.readouterr().err
    assert pipeline.evaluate(run)


def test_a_full_disk_is_named_with_the_file_that_it_stopped():
    with (
        pytest.raises(pipeline.PipelineError, match=r"out\.csv: No space left"),
        replacing(Path("out.csv")) as partial,
    ):
        partial.write_text("half")
        raise OSError(28, "No space left on device")
    assert list(Path().iterdir()) == []


def test_a_device_that_is_not_here_is_refused(fixed_store):
    with pytest.raises(pipeline.PipelineError, match=r"cuda:99 is not here.*cpu"):
        pipeline.fit_head(fixed_store, device="cuda:99", **QUICK)
