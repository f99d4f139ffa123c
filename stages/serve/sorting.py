"""Sort photos into a folder for each class. No file is ever moved or replaced."""

import filecmp
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from cache.atomic import replacing
from cache.errors import PipelineError
from stages.models.prediction import Prediction
from stages.serve.outputs import LONGEST_NAME, tag

UNSURE, NO_LABEL = "_unsure", "_none"
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$|^$|^(?i:con|prn|aux|nul|com\d|lpt\d)$')


class Sorter:
    def __init__(self, folder: Path, classes: Sequence[str], copy: bool) -> None:
        self._folder, self._copy, self._names = folder, copy, dict[str, str]()
        taken = {UNSURE, NO_LABEL}
        for label in classes:  # Some file systems ignore the case of names.
            name = _UNSAFE.sub("_", label[:LONGEST_NAME])
            self._names[label] = f"{name}-{tag(label)}" if name.casefold() in taken else name
            taken.add(name.casefold())

    def add(self, photo: Path, prediction: Prediction) -> None:
        names = [self._names[label] for label in prediction.labels] or [NO_LABEL]
        for name in [UNSURE] if prediction.unsure else names:
            self._place(photo.resolve(), self._folder / name / photo.name)

    def _place(self, photo: Path, wanted: Path) -> None:
        """A namesake gets a hash of its path. A photo that is there already is left as it is."""
        tagged = wanted.with_stem(f"{wanted.stem[:LONGEST_NAME]}-{tag(photo)}")
        wanted.parent.mkdir(parents=True, exist_ok=True)
        for path in (wanted, tagged):
            if not os.path.lexists(path):
                return self._create(photo, path)
            if path.is_file() and filecmp.cmp(photo, path, shallow=path.is_symlink()):
                return None
        raise PipelineError(f"{tagged} exists and is another photo. Give --sort a new folder.")

    def _create(self, photo: Path, path: Path) -> None:
        if self._copy:
            with replacing(path) as partial:
                shutil.copy2(photo, partial)
            return
        try:
            path.symlink_to(photo)
        except OSError as error:
            raise PipelineError(
                f"Cannot make a link at {path}: {error.strerror}. Pass --copy."
            ) from error
