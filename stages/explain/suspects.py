"""Training images whose label is probably wrong."""

import numpy as np
import torch
from jaxtyping import Int
from torch.nn import functional as F

from stages.data.features import Features
from stages.models.model import Inference, Model
from stages.models.novelty import describe
from stages.models.prediction import TOP_K, Prediction

N_CANDIDATES = 256
DOUBTED_BELOW = 0.7  # The probability of the given label.


class Suspects:
    """A model half memorises a wrong label, so its doubt is not enough: the images that it is
    least sure of must also lie nearest to the mean of the class that it would choose instead."""

    def __init__(self, model: Model, features: Features, labels: Int[np.ndarray, " image"]) -> None:
        self._model, self._features, self._labels = model, features, torch.from_numpy(labels)
        self._sets = features.label_sets(model.card.classes)
        self._belief = np.full(len(labels), np.inf, np.float32)  # In each image's label.
        self._sums = torch.zeros(model.head.shape.n_classes, model.head.shape.width)

    def add(self, ids: np.ndarray, inference: Inference) -> None:
        labels = self._labels[ids]
        self._belief[ids] = inference.probabilities.cpu().gather(1, labels[:, None])[:, 0].numpy()
        self._sums.index_add_(0, labels, describe(inference.output).cpu())

    def result(self) -> dict[int, Prediction]:
        """By id, the least believed first."""
        doubted = np.argsort(self._belief)[:N_CANDIDATES]
        doubted = np.sort(doubted[self._belief[doubted] < DOUBTED_BELOW])
        means, found = F.normalize(self._sums, dim=-1), dict[int, Prediction]()
        for ids, _, inference in self._model.infer(self._features, doubted):
            labels, vectors = self._labels[ids, None], describe(inference.output).cpu()
            rivals = inference.probabilities.cpu().scatter(1, labels, -1).argmax(1)
            without_it = F.cosine_similarity(vectors, self._sums[labels[:, 0]] - vectors)
            is_given = torch.from_numpy(self._sets[ids]).eq(rivals[:, None]).any(1)
            nearest = (vectors @ means.T).scatter(1, labels, without_it[:, None]).argmax(1)
            agreed = (nearest == rivals) & ~is_given
            paths = self._features.images["path"].take(ids).to_pylist()
            answers = self._model.predictions(inference, paths, TOP_K)
            found |= {int(ids[row]): answers[row] for row in np.flatnonzero(agreed)}
        return {id: found[id] for id in sorted(found, key=lambda id: self._belief[id])}
