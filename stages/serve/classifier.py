"""A run that classifies photos, and explains its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import torch

from cache.errors import PipelineError
from stages.devices import choose_device
from stages.explanations.exemplars import Exemplars
from stages.explanations.explanation import Explainer, Explanation
from stages.explanations.overlays import FramedPhoto
from stages.models.model import Inference
from stages.models.network import Network
from stages.models.prediction import FIELDS, TOP_K, Prediction, class_named
from stages.serve.inputs import Failure, Photos, is_one, load_batches


class Classifier:
    """Photos are paths, PIL images or NumPy arrays.

    One photo gives one result. A folder, a stack or any collection of photos gives a list.
    """

    def __init__(self, run: Path, network: Network) -> None:
        self._run, self._network = run, network

    @classmethod
    def load(
        cls, run: str | Path, device: str | torch.device | None = None, fast: bool = False
    ) -> Self:
        """Load a run's folder, by default onto the best device.

        `fast` takes coarser arithmetic, which can move a confidence by several points.
        """
        network = Network(folder := Path(run).expanduser(), choose_device(device), fast)
        _ = network.backbone  # Load it now, so that a missing backbone fails here.
        network.model.card.note_if_uncalibrated()
        return cls(folder, network)

    @property
    def classes(self) -> list[str]:
        return self._network.model.card.classes

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields of a `Prediction` that tables show."""
        return (*FIELDS, *self._network.model.head.task.columns)

    def predict(self, photos: Photos, top_k: int = TOP_K) -> Prediction | list[Prediction]:
        return _gather(self.predict_each(photos, top_k), is_one(photos))

    def explain(
        self, photos: Photos, top_k: int = TOP_K, versus: str | None = None
    ) -> Explanation | list[Explanation]:
        """Each answer is contrasted with the class `versus`, or else with the runner-up."""
        return _gather(self.explain_each(photos, top_k, versus), is_one(photos))

    def predict_each(self, photos: Photos, top_k: int = TOP_K) -> Iterator[Prediction | Failure]:
        """Yield results in order and in bounded memory, going on past unreadable photos."""
        for result in self._judge(photos, top_k):
            yield result if isinstance(result, Failure) else result[0]

    def explain_each(
        self, photos: Photos, top_k: int = TOP_K, versus: str | None = None
    ) -> Iterator[Explanation | Failure]:
        """As `predict_each`, with explanations."""
        model = self._network.model
        if not model.head.explains:
            raise PipelineError(
                f"{self._run} has a {model.head.recipe.head} head, which has no parts to show. "
                "Train one with `pipeline fit-head --head comfe`."
            )
        versus = None if versus is None else class_named(versus, self.classes, "--versus")
        explain = Explainer(self._network, Exemplars.load(self._run, model.checksum))
        return (
            r if isinstance(r, Failure) else explain(*r, versus) for r in self._judge(photos, top_k)
        )

    def _judge(
        self, photos: Photos, top_k: int
    ) -> Iterator[tuple[Prediction, FramedPhoto, Inference, int] | Failure]:
        """Each photo's prediction and picture, its batch's inference, and its row in the batch."""
        if top_k < 1:
            raise PipelineError(f"--top-k must be at least 1, not {top_k}.")
        network = self._network
        for batch in load_batches(photos, network.encoding, network.batch_size):
            readable = [item for item in batch if not isinstance(item, Failure)]
            judged: list[tuple[Prediction, FramedPhoto, Inference, int]] = []
            if readable:
                paths, pictures = zip(*readable, strict=True)
                pixels, affines = network.view(pictures)
                inference = network.judge(pixels)
                for row, answer in enumerate(network.model.predictions(inference, paths, top_k)):
                    judged.append(
                        (
                            answer,
                            FramedPhoto(pictures[row], affines[row], network.backbone.grid),
                            inference,
                            row,
                        )
                    )
            yield from (item if isinstance(item, Failure) else judged.pop(0) for item in batch)


def _gather[Result](results: Iterator[Result | Failure], is_single: bool) -> Result | list[Result]:
    gathered = []
    for result in results:
        if isinstance(result, Failure):
            raise PipelineError(f"{result} Leave it out, or use predict_each or explain_each.")
        gathered.append(result)
    return gathered[0] if is_single else gathered
