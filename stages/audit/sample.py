"""Choose the photos to edit, and learn what the cache can tell of them."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional as F

from cache.errors import PipelineError
from stages.audit import regions
from stages.audit.regions import Regions
from stages.data.features import Features, places_in_class
from stages.data.rates import Answers, LabelSets, Outcomes, is_among
from stages.data.truth import Truth
from stages.images.geometry import Grid
from stages.models.heads import IN_EVIDENCE
from stages.models.model import Inference, Model

SEED = 0
MIN_PHOTOS = 12  # With fewer, no edit can show anything.
MIN_MARKED = 10


@dataclass(frozen=True)
class Sample:
    """Test photos. Having no label counts as one more class, after the model's last."""

    ids: Int[np.ndarray, " photo"]
    label_sets: LabelSets
    answers: Answers
    donors: Int[np.ndarray, " photo"]  # The places in the sample of photos with other labels.
    is_clean: Outcomes
    seeks_findings: bool  # Whether a class is a spot in the photo, and not its whole subject.
    evidence: Regions | None  # If the head has maps.
    objects: Regions | None  # If the data set marks enough of them.
    likeness: float
    grid: Grid

    @property
    def is_right(self) -> Outcomes:
        return is_among(self.answers, self.label_sets)

    @property
    def is_paired(self) -> Outcomes:
        """Whether the model is right on the photo and on its donor, and they share no label."""
        apart = ~_overlap(self.label_sets, self.label_sets[self.donors])
        return apart & self.is_right & self.is_right[self.donors]


def take_sample(model: Model, features: Features, n_photos: int) -> Sample:
    classes, grid = model.card.classes, features.grid
    truth = Truth(features.annotations) if features.annotations else None
    clean = np.append(model.head.clean.cpu().numpy(), True)
    labels = features.labels(classes)
    ids = _choose(model, features, labels, clean, truth, n_photos)
    labels, label_sets = labels[ids], features.label_sets(classes)[ids]
    label_sets[labels == len(classes), 0] = len(classes)
    pieces = [
        (answers_of(model, seen), seen.output.evidence, views.affine, _likeness(views.tokens, grid))
        for _, views, seen in model.infer(features, ids)
    ]
    answers, evidence, affine, likeness = (torch.cat(c).cpu() for c in zip(*pieces, strict=True))

    is_clean, is_usable, objects = clean[labels], np.ones(len(ids), bool), None
    if truth and (marked := regions.objects(truth, ids, affine, grid)).any(1).sum() >= MIN_MARKED:
        objects, is_marked = marked, marked.any(1).numpy()
        if not is_clean.any() and len(unmarked := np.unique(labels[~is_marked])) == 1:
            is_clean = (labels == unmarked[0]) & (unmarked[0] not in labels[is_marked])
        is_usable = is_marked | is_clean
    return Sample(
        ids,
        label_sets,
        answers.numpy(),
        _donors(label_sets, is_usable & is_among(answers.numpy(), label_sets), is_clean),
        is_clean,
        bool(is_clean.any() or model.head.clean.any() or model.head.task.has_map_for_each_label),
        evidence > IN_EVIDENCE if model.head.explains else None,
        objects,
        float(likeness.mean()),
        grid,
    )


def answers_of(model: Model, inference: Inference) -> Int[Tensor, " batch"]:
    """The best class, if it is given. With several labels, none may be."""
    is_given = inference.chosen.any(1)
    return (
        (inference.probabilities + inference.chosen)
        .argmax(1)
        .where(is_given, len(model.card.classes))
    )


def _choose(
    model: Model,
    features: Features,
    labels: Int[np.ndarray, " image"],
    clean: Bool[np.ndarray, " class"],
    truth: Truth | None,
    n_photos: int,
) -> Int[np.ndarray, " photo"]:
    """Take from each class in turn, marked photos first, and no more clean ones than are needed."""
    ids = np.random.default_rng(SEED).permutation(
        model.known(features, model.test_ids(features)[1])
    )
    if len(np.unique(labels[ids])) < 2:
        raise PipelineError(
            f"An audit needs test photos of two classes, and {features.location} has them of one. "
            "Add photos, and run `pipeline embed` again."
        )
    if truth:
        ids = ids[np.argsort(~truth.are_marked(ids), kind="stable")]
    turns = places_in_class(labels[ids])
    is_needed = turns <= turns[~clean[labels[ids]]].max(initial=MIN_PHOTOS)
    return np.sort(ids[is_needed][np.argsort(turns[is_needed], kind="stable")[:n_photos]])


def _overlap(first: LabelSets, second: LabelSets) -> Outcomes:
    return ((first[:, :, None] == second[:, None]) & (second[:, None] >= 0)).any((1, 2))


def _donors(
    label_sets: LabelSets, is_fit: Outcomes, is_clean: Outcomes
) -> Int[np.ndarray, " photo"]:
    """For each photo, a random one of other labels: if possible a fit one, and a clean one."""
    rng = np.random.default_rng(SEED)
    merits = (
        ~_overlap(label_sets, own[None]) * (1 + 2 * is_fit + is_clean + rng.random(len(is_fit)))
        for own in label_sets
    )
    return np.array([merit.argmax() for merit in merits])


def _likeness(tokens: Float[Tensor, "batch patch width"], grid: Grid) -> Float[Tensor, " batch"]:
    """How well even the middle's odder patches are matched in the corners: high for a texture."""
    units = F.normalize(tokens, dim=-1)
    cosines = units[:, regions.middle(grid)] @ units[:, regions.corners(grid)].mT
    return cosines.amax(-1).quantile(0.25, dim=1)
