"""The rule for every file that a user names: only our own earlier output is ever replaced."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from cache.atomic import replacing
from cache.errors import PipelineError


def replacing_own(path: Path, is_ours: Callable[[Path], bool]) -> AbstractContextManager[Path]:
    """Give a scratch file, which takes the place of `path` once it is whole."""
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_ours(path))):
        raise PipelineError(
            f"{path} exists and is not this command's output, so it is left alone. Choose another "
            "name, or remove it."
        )
    return replacing(path)
