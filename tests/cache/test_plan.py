"""Properties of the plan, over any history of data sets, views and lost chunks."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cache.chunks import Receipt
from cache.format import Chunk
from cache.inventory import Inventory
from cache.plan import Want, make_plan

ROWS = 3
SPLITS = ("train", "val", "test")

keys = st.sets(st.sampled_from("abcdefghijklmn"))


@st.composite
def wants(draw):
    views = ["eval", *(f"seed{n}" for n in range(draw(st.integers(0, 2))))]
    held_back = [Want(split, draw(keys), ["eval"], SPLITS) for split in SPLITS[1:]]
    return [Want("train", draw(keys), views), *held_back]


def written(inventory, plan, lost=()):
    """The inventory once the plan's jobs have run, but for the chunks in `lost`."""
    receipts = dict(inventory.receipts)
    for job in plan.jobs:
        for chunk in set(job.chunks) - set(lost):
            receipts[chunk] = Receipt(np.array(job.keys, "S"), {}, "")
    return Inventory(receipts)


def some(data, chunks):
    return data.draw(st.sets(st.sampled_from(sorted(chunks)))) if chunks else set()


def history(data):
    inventory = Inventory()
    for earlier in data.draw(st.lists(wants(), max_size=3)):
        plan = make_plan(earlier, inventory, ROWS)
        inventory = written(inventory, plan, lost=some(data, plan.chunks))
    return inventory


def contents(inventory):
    return {chunk: receipt.keys.tolist() for chunk, receipt in inventory.receipts.items()}


@settings(max_examples=200)
@given(st.data(), wants())
def test_every_key_gets_every_view_and_no_whole_chunk_is_rewritten(data, wanted):
    before = history(data)
    before.damaged = {chunk: ["flipped"] for chunk in some(data, before.receipts)}
    plan = make_plan(wanted, before, ROWS)
    chunks = [chunk for job in plan.jobs for chunk in job.chunks]
    assert len(chunks) == len(set(chunks))
    assert not any(map(before.is_whole, chunks))
    after = written(before, plan)
    for want in wanted:
        assert plan.rows[want.section].keys() == want.keys
        for key, (section, row) in plan.rows[want.section].items():
            for chunk in (Chunk(section, view, row // ROWS) for view in want.views):
                assert chunk in plan.chunks
                assert before.is_whole(chunk) or chunk in chunks
                assert after.receipts[chunk].keys[row % ROWS] == key.encode()


@settings(max_examples=200)
@given(st.data(), wants())
def test_a_finished_plan_leaves_nothing_to_do(data, wanted):
    before = history(data)
    plan = make_plan(wanted, before, ROWS)
    again = make_plan(wanted, written(before, plan), ROWS)
    assert (again.jobs, again.rows, again.chunks) == ([], plan.rows, plan.chunks)


@settings(max_examples=200)
@given(st.data(), wants())
def test_a_resumed_plan_writes_just_what_the_unbroken_one_had_left(data, wanted):
    before = history(data)
    plan = make_plan(wanted, before, ROWS)
    lost = some(data, [chunk for job in plan.jobs for chunk in job.chunks])
    midway = written(before, plan, lost)
    resumed = make_plan(wanted, midway, ROWS)
    assert {chunk for job in resumed.jobs for chunk in job.chunks} == lost
    assert resumed.rows == plan.rows
    assert contents(written(midway, resumed)) == contents(written(before, plan))
