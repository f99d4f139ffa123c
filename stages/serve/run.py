"""Classify files and folders, as `pipeline predict` does."""

from collections.abc import Iterator
from pathlib import Path

from cache.errors import PipelineError
from stages.console import note, progress
from stages.data.datasets.files import find_photos
from stages.explanations.explanation import Explanation
from stages.serve.classifier import Classifier
from stages.serve.inputs import Failure
from stages.serve.pictures import is_picture, save_picture
from stages.serve.tables import Row

MIN_FOR_A_BAR = 32


class Job:
    """Iterate for the predictions, then call `check`. Nothing is loaded before the first."""

    def __init__(
        self, run: Path, paths: list[Path], top_k: int, pictures: Path | None, device: str | None
    ) -> None:
        if pictures and pictures.exists() and not pictures.is_dir():
            raise PipelineError(f"{pictures} is a file. Give --explain a folder.")
        self._run, self._top_k, self._pictures = run, top_k, pictures
        self._photos = [photo for photo in find_photos(paths) if not is_picture(photo)]
        self._n_failures, self._device = 0, device

    def __iter__(self) -> Iterator[Row]:
        classifier, n_photos = Classifier.load(self._run, self._device), len(self._photos)
        each = classifier.explain_each if self._pictures else classifier.predict_each
        results = each(self._photos, self._top_k)
        shown = n_photos if n_photos >= MIN_FOR_A_BAR else 0
        with progress("Predicting", shown, "photos") as advance:
            for photo, result in zip(self._photos, results, strict=True):
                if isinstance(result, Failure):
                    self._n_failures += 1
                    note(str(result))
                else:
                    if isinstance(result, Explanation) and self._pictures:
                        save_picture(result, photo, self._pictures)
                    prediction = result.prediction if isinstance(result, Explanation) else result
                    yield {name: getattr(prediction, name) for name in classifier.fields}
                advance(1)

    def check(self) -> None:
        if self._n_failures:
            raise PipelineError(
                f"{self._n_failures:,} of {len(self._photos):,} photo(s), named above, cannot be "
                "read and have no prediction. Repair or remove them."
            )
