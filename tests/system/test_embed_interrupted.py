"""Whenever embed is cut short, the same command ends with an unbroken run's bytes."""

import shutil
from pathlib import Path

import pytest

from cache.format import Chunk
from cache.store import Folder
from stages.embed.embedder import Embedder
from tests import tiny
from tests.cache.files import snapshot
from tests.system import faults


@pytest.fixture
def resume(embed, monkeypatch):
    """Run embed again, and check that it writes just the chunks that have no receipt."""
    redone, original = [], Embedder.run

    def recorded(embedder, task, advance):
        redone.extend(task.job.chunks)
        original(embedder, task, advance)

    def receipts(out):
        return set(filter(None, map(Chunk.of_receipt, Folder(Path(out)).entries())))

    def run(photos, out, **changes):
        redone.clear()
        finished = receipts(out)
        embed(photos, out, **changes)
        assert sorted(redone) == sorted(receipts(out) - finished)
        return snapshot(out)

    monkeypatch.setattr(Embedder, "run", recorded)
    return run


def test_killed_at_20_random_points(embed, fixed_photos, resume):
    events = faults.run("embed", fixed_photos, out="unbroken", **embed.settings).events
    unbroken = snapshot("unbroken")
    for point in faults.seeded_points(len(events), 20):
        out = f"killed-{point}"
        assert faults.run("embed", fixed_photos, out=out, kill_at=point, **embed.settings).killed
        assert resume(fixed_photos, out) == unbroken, point


def test_killed_while_publishing_an_update(embed, resume):
    """The splits that we made depend on the last table, so it must outlive a kill."""
    photos, changes = Path("loose").absolute(), {"views": 0, "probes": 0}
    for n_photos in (3, 6):
        embed(tiny.save_photos(photos, range(n_photos)), "before", **changes)
    tiny.save_photos(photos, range(6, 10))

    def update(out, **fault):
        shutil.copytree("before", out)
        return faults.run("embed", photos, out=out, **fault, **embed.settings | changes)

    n_events = len(update("unbroken").events)
    for point in range(n_events - 9, n_events - 1, 2):
        assert update(f"killed-{point}", kill_at=point).killed
        assert resume(photos, f"killed-{point}", **changes) == snapshot("unbroken"), point


def test_a_full_disk_at_random_points(embed, fixed_photos, resume):
    events = faults.run("embed", fixed_photos, out="unbroken", **embed.settings).events
    opens = [number for number, event in enumerate(events) if event == "open"]
    for point in [0, *faults.seeded_points(opens[1:], 4)]:
        out = f"full-{point}"
        outcome = faults.run("embed", fixed_photos, out=out, full_at=point, **embed.settings)
        assert "No space left on device" in outcome.message
        assert resume(fixed_photos, out) == snapshot("unbroken"), point


def test_a_write_that_fails_half_way_leaves_no_file(embed, fixed_photos, store, resume):
    whole = snapshot(store)
    (store / "receipts/train.seed0.0.json").unlink()
    outcome = faults.run("embed", fixed_photos, out=store, largest_file=5000, **embed.settings)
    assert "train/seed0/tokens/c.0.0.0" in outcome.message
    assert snapshot(store).items() < whole.items()
    assert resume(fixed_photos, store) == whole
