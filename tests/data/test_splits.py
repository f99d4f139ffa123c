from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache.errors import PipelineError
from stages.data.catalogue.splits import make_splits, useful_splits

photos = st.lists(
    st.tuples(
        st.sampled_from("abc"),
        st.integers(0, 20).map(str),
        st.sampled_from([None, None, "train", "test"]),
    ),
    min_size=1,
    max_size=60,
)


def split_alone(labels):
    return make_splits(labels, [str(n) for n in range(len(labels))], [None] * len(labels))


@given(photos)
def test_groups_stay_whole_and_every_class_trains(photos):
    labels, keys, earlier = zip(*photos, strict=True)
    splits = make_splits(labels, keys, earlier)
    assert len(set(zip(keys, splits, strict=True))) == len(set(keys))
    assert {(label, "train") for label in labels} <= set(zip(labels, splits, strict=True))


@given(photos)
def test_splits_ignore_order_and_settle_at_once(photos):
    labels, keys, earlier = zip(*photos, strict=True)
    splits = make_splits(labels, keys, earlier)
    assert make_splits(labels[::-1], keys[::-1], earlier[::-1]) == splits[::-1]
    assert make_splits(labels, keys, splits) == splits


def test_a_fifth_of_each_class_is_tested_and_at_least_one_photo():
    labels = [*"a" * 100, *"b" * 11, *"c" * 2, "d"]
    splits = zip(labels, split_alone(labels), strict=True)
    assert Counter(label for label, split in splits if split == "test") == {"a": 20, "b": 2, "c": 1}


def test_two_large_groups_take_a_side_each():
    splits = make_splits(["a"] * 11, [*"x" * 6, *"y" * 5], [None] * 11)
    assert splits == ["train"] * 6 + ["test"] * 5


def test_few_photos_move_when_a_set_grows_with_no_record_of_its_splits():
    before, after = split_alone([*"ab" * 250]), split_alone([*"ab" * 300])
    assert sum(old != new for old, new in zip(before, after, strict=False)) <= 10


def test_grouping_photos_that_were_split_singly_still_leaves_a_test_split():
    labels = ["a"] * 200
    splits = make_splits(labels, [str(n // 20) for n in range(200)], split_alone(labels))
    assert splits.count("test") == 40


def test_a_set_that_has_lost_its_test_photos_is_split_afresh():
    assert useful_splits("aaaaa", "01234", ["train"] * 5) == split_alone("aaaaa")


def test_a_useless_earlier_split_is_filled_up():
    keys, earlier = [str(n) for n in range(80)], ["test"] + ["train"] * 79
    splits = useful_splits("ab" * 40, keys, earlier)
    assert (splits[0], splits.count("test")) == ("test", 16)


@pytest.mark.parametrize(
    "keys",
    [[*"x" * 98, "y", "z"], [*"xy" * 50], [key for n in range(50) for key in ("x", str(n))]],
    ids=["two photos to spare", "a group to a class", "one class to test"],
)
def test_groups_that_allow_no_useful_test_split_are_refused(keys):
    with pytest.raises(PipelineError, match="No useful test split"):
        useful_splits("ab" * 50, keys, [None] * 100)


def test_a_handful_of_photos_goes_on_with_no_test_split():
    assert useful_splits("aabb", "xxyz", [None] * 4) == ["train"] * 4
