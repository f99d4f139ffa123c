import pytest

from stages.data.datasets import ReadOptions, load_dataset


@pytest.fixture
def root(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


@pytest.fixture
def load(tmp_path):
    def load(source, root=None, **options):
        return load_dataset(str(source), root, tmp_path / "scratch", ReadOptions(**options))

    return load
