from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import PipelineError, Prediction
from stages.serve.sorting import Sorter


def answer(*labels, unsure=False):
    return Prediction(None, "", 1.0, 0.0, unsure, [], [], list(labels))


def photo(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content)
    return Path(path)


@pytest.mark.parametrize("copy", [False, True])
def test_nothing_is_moved_or_replaced_and_a_rerun_adds_nothing(copy):
    photo("out/cat/1.jpg", "the user's")
    photos = [photo("a/1.jpg", "first"), photo("b/1.jpg", "other")]
    for _ in range(2):
        for each in photos:
            Sorter(Path("out"), ["cat"], copy).add(each, answer("cat"))
    sorted_ = list(Path("out/cat").iterdir())
    assert sorted(path.read_text() for path in sorted_) == ["first", "other", "the user's"]
    assert sum(path.is_symlink() for path in sorted_) == (0 if copy else 2)
    assert [each.read_text() for each in photos] == ["first", "other"]
    if copy:
        with pytest.raises(PipelineError, match="another photo"):
            Sorter(Path("out"), ["cat"], copy).add(photo("a/1.jpg", "newer"), answer("cat"))


def test_several_labels_none_and_unsure():
    sorter = Sorter(Path("out"), ["a", "b"], copy=False)
    for name, given_ in {
        "1": answer("a", "b"),
        "2": answer(),
        "3": answer("a", unsure=True),
    }.items():
        sorter.add(photo(f"{name}.jpg", name), given_)
    found = sorted(path.as_posix() for path in Path("out").rglob("*.jpg"))
    assert found == ["out/_none/2.jpg", "out/_unsure/3.jpg", "out/a/1.jpg", "out/b/1.jpg"]


@given(
    st.lists(
        st.sampled_from(["..", "a/b", "a_b", "A_B", "/", "_unsure", "NUL", "é" * 300, ""])
        | st.text(max_size=4),
        unique=True,
    )
)
def test_each_class_gets_a_folder_of_its_own_inside(classes):
    names = list(Sorter(Path("out"), classes, copy=False)._names.values())
    assert len({name.casefold() for name in [*names, "_unsure"]}) == len(classes) + 1
    assert all(Path("out", name).resolve().parent == Path("out").resolve() for name in names)
    assert all(len(name.encode()) < 255 for name in names)
