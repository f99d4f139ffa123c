"""One streaming pass of a model over a cache's images."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from cache.errors import PipelineError
from stages.fit_head.corpus import Corpus, Views
from stages.fit_head.model import Model, Verdict

TOP_K = 5


def evaluated_split(corpus: Corpus) -> str:
    for split in ("test", "val"):
        if split in corpus.manifest.counts:
            return split
    raise PipelineError(
        f"{corpus.location} has no test or validation images. Add photos, so that each class has "
        "some to spare, or pass another cache as --features."
    )


@torch.no_grad()
def verdicts(
    model: Model, corpus: Corpus, ids: np.ndarray
) -> Iterator[tuple[np.ndarray, Views, Verdict]]:
    for piece, views in corpus.views(ids, model.bank.parts.device):
        yield piece, views, model(views.tokens, views.cls)


@dataclass(frozen=True)
class Predictions:
    """What is kept of each image's verdict."""

    ids: np.ndarray
    top: np.ndarray  # The best classes, in order.
    probabilities: np.ndarray  # Theirs.
    unlimited: np.ndarray  # The best of all classes, whichever were allowed.
    novelty: np.ndarray
    unsure: np.ndarray

    @classmethod
    def of(cls, ids: np.ndarray, verdict: Verdict, allowed: torch.Tensor) -> "Predictions":
        """Choose among the classes whose numbers are `allowed`."""
        chances = verdict.probabilities[:, allowed].clamp_min(1e-30)
        best = (chances / chances.sum(1, keepdim=True)).topk(min(TOP_K, len(allowed)))
        unlimited = verdict.probabilities.argmax(1)
        columns = (allowed[best.indices], best.values, unlimited, verdict.novelty, verdict.unsure)
        return cls(ids, *(column.cpu().numpy() for column in columns))

    @classmethod
    def join(cls, pieces: list["Predictions"]) -> "Predictions":
        """Concatenate, in the order of ids."""
        columns = [np.concatenate(c) for c in zip(*(vars(p).values() for p in pieces), strict=True)]
        order = np.argsort(columns[0])
        return cls(*(column[order] for column in columns))

    def table(self, corpus: Corpus, classes: list[str]) -> pa.Table:
        names = pa.array(classes, pa.string())
        rows = corpus.images.select(["id", "path", "label"]).take(self.ids)
        k = self.top.shape[1]
        return pa.table(
            {
                **{name: rows[name] for name in rows.column_names},
                "predicted": names.take(self.top[:, 0]),
                "confidence": self.probabilities[:, 0],
                "top_labels": pa.FixedSizeListArray.from_arrays(names.take(self.top.ravel()), k),
                "top_confidences": pa.FixedSizeListArray.from_arrays(self.probabilities.ravel(), k),
                "novelty": self.novelty,
                "unsure": self.unsure,
            }
        )
