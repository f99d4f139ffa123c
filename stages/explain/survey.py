"""All that a report needs from the cache, in one pass over each split."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int

from cache.errors import PipelineError
from stages.console import progress
from stages.evaluate.predictions import Predictions, evaluated_split, verdicts
from stages.explain.exemplars import Index
from stages.explain.search import Search
from stages.explain.suspects import Suspect, Suspects
from stages.fit_head.corpus import Corpus
from stages.fit_head.heads.comfe import PrototypeHead
from stages.fit_head.model import Model


@dataclass(frozen=True)
class Survey:
    labels: Int[np.ndarray, " image"]  # Of every image in the cache.
    suspects: list[Suspect]
    index: Index | None  # None for a head without parts.
    claims: Float[np.ndarray, "exemplar patch"] | None
    split: str
    found: Predictions  # On that split.
    pruned_top1: float | None  # None for a head without prototypes.


def survey(model: Model, corpus: Corpus) -> Survey:
    labels, split = corpus.labels(model.card.classes), evaluated_split(corpus)
    train, test = (known_ids(corpus, labels, name) for name in ("train", split))
    test = model.unseen(corpus, test)
    suspects = Suspects(model, corpus, labels)
    search = Search(model.head) if model.head.explains else None
    with progress("Searching", len(train), "images") as advance:
        for ids, _, verdict in verdicts(model, corpus, train):
            suspects.add(ids, verdict)
            if search:
                search.add(ids, labels[ids], verdict.reading)
            advance(len(ids))
    index, claims = search.result() if search else (None, None)
    found, pruned_top1 = _test(model, corpus, test, labels, index)
    return Survey(labels, suspects.result(), index, claims, split, found, pruned_top1)


def known_ids(corpus: Corpus, labels: Int[np.ndarray, " image"], split: str) -> np.ndarray:
    """A split's images that are of the model's classes."""
    ids = corpus.ids(split)
    if not (labels[ids] >= 0).any():
        raise PipelineError(
            f"{corpus.location} has no {split} images of the model's classes. Pass the cache that "
            "it was trained on as --features."
        )
    return ids[labels[ids] >= 0]


def _test(
    model: Model, corpus: Corpus, test: np.ndarray, labels: np.ndarray, index: Index | None
) -> tuple[Predictions, float | None]:
    head, pieces, n_right = model.head, [], 0
    everything = torch.arange(len(model.card.classes), device=head.absent.device)
    with progress("Testing", len(test), "images") as advance:
        for ids, views, verdict in verdicts(model, corpus, test):
            pieces.append(Predictions.of(ids, verdict, everything))
            if index and isinstance(head, PrototypeHead):
                with _pruned(head, index.kept):
                    chosen = head(views.tokens, views.cls).logits.argmax(1).cpu().numpy()
                n_right += int((chosen == labels[ids]).sum())
            advance(len(ids))
    pruned_top1 = 100 * n_right / len(test) if isinstance(head, PrototypeHead) else None
    return Predictions.join(pieces), pruned_top1


@contextmanager
def _pruned(head: PrototypeHead, kept: np.ndarray) -> Iterator[None]:
    before, head.kept = head.kept, torch.from_numpy(kept).to(head.kept.device)
    try:
        yield
    finally:
        head.kept = before
