"""Edit a sample of photos in several ways, and measure what the model then answers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional as F

from cache.errors import PipelineError
from stages.audit import regions
from stages.audit.regions import Regions
from stages.console import progress
from stages.data.features import Features, places_in_class
from stages.data.truth import Truth
from stages.explanations.photos import PhotoLoader
from stages.images.geometry import Grid
from stages.images.pixels import keep_patches
from stages.models.heads import IN_EVIDENCE
from stages.models.model import Model
from stages.models.network import Network, Pixels

SEED = 0
MIN_AT_ONCE = 16
MIN_SWAPS = 10

LabelSets = Int[np.ndarray, "photo most"]


@dataclass(frozen=True)
class Sample:
    """What the cache tells of the chosen photos. Each has a donor, with none of its labels."""

    ids: np.ndarray
    label_sets: LabelSets
    donors: Int[np.ndarray, " photo"]  # Places in the sample.
    answers: Int[np.ndarray, " photo"]
    # `evidence`, if the head has maps. `object`, if the data set marks it, or else `centre`.
    regions: dict[str, Regions]
    likeness: float

    @property
    def are_apart(self) -> Bool[np.ndarray, " photo"]:
        """Whether a photo's donor does lack its labels. There may have been none that does."""
        return ~_overlap(self.label_sets, self.label_sets[self.donors])


def measure(
    network: Network, features: Features, loader: PhotoLoader, n_photos: int
) -> tuple[int, dict[str, float]]:
    """Return how many photos were edited, and percentages. docs/explain.md defines them."""
    sample = _sample(network.model, features, n_photos)
    answers = {"whole": sample.answers, **_answers(network, loader, sample)}
    figures = {
        name: _is_among(answer, sample.label_sets).mean()
        for name, answer in answers.items()
        if not name.endswith("_swapped")
    }
    for name in ("whole", "corners_kept"):
        figures[f"{name}_skill"] = _skill(answers[name], sample.label_sets)
    figures["likeness"] = sample.likeness
    for name, region in sample.regions.items():
        figures[f"{name}_area"] = region.float().mean()
        # A swap tells something only if the model knows both photos, and there is a region.
        known = _is_among(sample.answers, sample.label_sets) & region.any(1).numpy()
        if (fair := known & known[sample.donors] & sample.are_apart).sum() >= MIN_SWAPS:
            swapped = answers[f"{name}_swapped"]
            figures[f"follows_{name}"] = _is_among(swapped, sample.label_sets)[fair].mean()
            figures[f"follows_outside_{name}"] = _is_among(
                swapped, sample.label_sets[sample.donors]
            )[fair].mean()
    return len(sample.ids), {name: round(100 * float(value), 1) for name, value in figures.items()}


def _sample(model: Model, features: Features, n_photos: int) -> Sample:
    all_labels = features.labels(model.card.classes)
    ids = _choose(model, features, all_labels, n_photos)
    labels, grid = features.label_sets(model.card.classes)[ids], features.grid
    pieces = [
        (v.probabilities.argmax(1), v.output.evidence, views.affine, _likeness(views.tokens, grid))
        for _, views, v in model.infer(features, ids)
    ]
    answers, evidence, affine, likeness = (torch.cat(c).cpu() for c in zip(*pieces, strict=True))
    found = {"evidence": evidence > IN_EVIDENCE} if model.head.explains else {}
    truth = features.annotations and Truth(features.annotations)
    if truth and (objects := regions.objects(truth, ids, affine, grid)).any():
        found["object"] = objects
    else:
        found["centre"] = ~regions.corners(grid).expand(len(ids), -1)
    donors = _donors(labels, is_right=_is_among(answers.numpy(), labels))
    return Sample(ids, labels, donors, answers.numpy(), found, float(likeness.mean()))


def _choose(model: Model, features: Features, labels: np.ndarray, n_photos: int) -> np.ndarray:
    """Take from each class in turn. A class that means "nothing here" has nothing to edit."""
    held_out = model.known(features, model.test_ids(features)[1])
    ids = np.random.default_rng(SEED).permutation(
        held_out[labels[held_out] < len(model.card.classes)]
    )
    clean = model.head.clean.cpu().numpy()
    if len(np.unique(labels[ids[~clean[labels[ids]]]])) > 1:
        ids = ids[~clean[labels[ids]]]
    turns = places_in_class(labels[ids])
    ids = np.sort(ids[np.argsort(turns, kind="stable")[:n_photos]])
    if len(np.unique(labels[ids])) < 2:
        raise PipelineError(
            f"An audit needs test photos of two classes, and {features.location} has them of one. "
            "Add photos, and run `pipeline embed` again."
        )
    return ids


def _is_among(
    answers: Int[np.ndarray, " photo"], label_sets: LabelSets
) -> Bool[np.ndarray, " photo"]:
    """An answer is the best class. With several labels, it is right if it is any of them."""
    return (label_sets == answers[:, None]).any(1)


def _overlap(first: LabelSets, second: LabelSets) -> Bool[np.ndarray, " photo"]:
    return ((first[:, :, None] == second[:, None]) & (second[:, None] >= 0)).any((1, 2))


def _donors(label_sets: LabelSets, is_right: Bool[np.ndarray, " photo"]) -> np.ndarray:
    """For each photo, a random one of other labels: if possible, one that the model gets right."""
    rng = np.random.default_rng(SEED)
    merits = (
        ~_overlap(label_sets, own[None]) * (1 + is_right + rng.random(len(label_sets)))
        for own in label_sets
    )
    return np.array([merit.argmax() for merit in merits])


def _answers(network: Network, loader: PhotoLoader, sample: Sample) -> dict[str, np.ndarray]:
    answers, generator = defaultdict(list), torch.Generator().manual_seed(SEED)
    step = max(MIN_AT_ONCE, network.backbone.batch_size)
    with progress("Auditing", len(sample.ids), "photos") as advance:
        for rows in np.split(np.arange(len(sample.ids)), range(step, len(sample.ids), step)):
            for name, pixels in _edits(network, loader, sample, rows, generator):
                answers[name].append(network.judge(pixels).probabilities.argmax(1).cpu().numpy())
            advance(len(rows))
    return {name: np.concatenate(pieces) for name, pieces in answers.items()}


def _edits(
    network: Network,
    loader: PhotoLoader,
    sample: Sample,
    rows: np.ndarray,
    generator: torch.Generator,
) -> Iterator[tuple[str, Pixels]]:
    donors, grid = sample.donors[rows], network.model.head.shape.grid
    own, theirs = (network.view(loader.pictures(sample.ids[at]))[0] for at in (rows, donors))

    def keep(pixels: Pixels, region: Regions, fill: Tensor = network.backbone.mean) -> Pixels:
        return keep_patches(pixels, region.to(pixels.device), grid, fill)

    if "evidence" in sample.regions:
        evidence = sample.regions["evidence"][rows]
        random = regions.random_like(evidence, grid, generator)
        for name, region in (("evidence", evidence), ("random", random)):
            yield f"{name}_kept", keep(own, region)
            yield f"{name}_removed", keep(own, ~region)
    yield "corners_kept", keep(own, regions.corners(grid)[None])
    for name, region in sample.regions.items():  # The donor lends all but its own such region.
        yield f"{name}_swapped", keep(own, region[rows], fill=keep(theirs, ~region[donors]))


def _skill(answers: Int[np.ndarray, " photo"], label_sets: LabelSets) -> float:
    """Cohen's kappa: 0 for any way of guessing, such as always "nothing here", and 1 at best."""
    counts = np.bincount(label_sets[label_sets >= 0], minlength=answers.max() + 1)
    chance = min(counts[answers].mean() / len(label_sets), 1 - 1e-6)
    return float((_is_among(answers, label_sets).mean() - chance) / (1 - chance))


def _likeness(tokens: Float[Tensor, "batch patch width"], grid: Grid) -> Float[Tensor, " batch"]:
    """How well even the middle's odder patches are matched in the corners: high for a texture."""
    units = F.normalize(tokens, dim=-1)
    cosines = units[:, regions.middle(grid)] @ units[:, regions.corners(grid)].mT
    return cosines.amax(-1).quantile(0.25, dim=1)
