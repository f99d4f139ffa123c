"""Classify files and folders, as `pipeline predict` does."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cache.errors import PipelineError
from stages.console import note, progress
from stages.data.datasets.files import find_photos
from stages.explanations.explanation import Explanation
from stages.serve.classifier import Classifier
from stages.serve.inputs import Failure
from stages.serve.pictures import is_picture, save_picture
from stages.serve.sorting import Sorter
from stages.serve.tables import Row

MIN_FOR_A_BAR = 32


@dataclass(frozen=True)
class Extras:
    """What to make besides predictions."""

    pictures: Path | None
    versus: str | None
    sort: Path | None
    copy: bool

    def __post_init__(self) -> None:
        for flag, folder in (("--explain", self.pictures), ("--sort", self.sort)):
            if folder and folder.exists() and not folder.is_dir():
                raise PipelineError(f"{folder} is a file. Give {flag} a folder.")
        if self.versus is not None and not self.pictures:
            raise PipelineError("--versus changes only the explanations. Pass --explain DIR too.")
        if self.copy and not self.sort:
            raise PipelineError("--copy needs a folder to copy to. Pass --sort DIR too.")


class Job:
    """Iterate for the predictions, then call `check`. The model loads when iteration starts."""

    def __init__(
        self,
        run: Path,
        paths: list[Path],
        top_k: int,
        extras: Extras,
        device: str | None,
        fast: bool,
    ) -> None:
        self._run, self._top_k, self._extras = run, top_k, extras
        self._photos = [photo for photo in find_photos(paths) if not is_picture(photo)]
        self._n_failures, self._device, self._fast = 0, device, fast
        if extras.sort:  # What an earlier run sorted is not sorted again.
            sorted_into = extras.sort.resolve()
            self._photos = [
                p for p in self._photos if not p.parent.resolve().is_relative_to(sorted_into)
            ]
            if not self._photos:
                raise PipelineError(
                    f"The photos are all in {extras.sort}. Give --sort another folder."
                )

    def __iter__(self) -> Iterator[Row]:
        classifier, extras, n_photos = (
            Classifier.load(self._run, self._device, self._fast),
            self._extras,
            len(self._photos),
        )
        results = (
            classifier.explain_each(self._photos, self._top_k, extras.versus)
            if extras.pictures
            else classifier.predict_each(self._photos, self._top_k)
        )
        sorter = extras.sort and Sorter(extras.sort, classifier.classes, extras.copy)
        with progress("Predicting", n_photos * (n_photos >= MIN_FOR_A_BAR), "photos") as advance:
            for photo, result in zip(self._photos, results, strict=True):
                if isinstance(result, Failure):
                    self._n_failures += 1
                    note(str(result))
                else:
                    if isinstance(result, Explanation) and extras.pictures:
                        save_picture(result, photo, extras.pictures)
                    prediction = result.prediction if isinstance(result, Explanation) else result
                    if sorter:
                        sorter.add(photo, prediction)
                    yield {name: getattr(prediction, name) for name in classifier.fields}
                advance(1)

    def check(self) -> None:
        if self._n_failures:
            raise PipelineError(
                f"{self._n_failures:,} of {len(self._photos):,} photo(s), named above, cannot be "
                "read and have no prediction. Repair or remove them."
            )
