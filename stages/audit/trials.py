"""Run the backbone on edited photos, and count how the answers change."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F

from stages.audit import regions
from stages.audit.edits import Edit, apply
from stages.audit.regions import Regions
from stages.audit.sample import Sample, answers_of
from stages.console import progress
from stages.data.rates import Answers, Outcomes, Rate, is_among, is_more_often
from stages.explanations.photos import PhotoLoader
from stages.models.network import Network, Pixels

MIN_AT_ONCE = 16
NOT_EDITED = -1


@dataclass(frozen=True)
class Trials:
    """What was measured, under the names that docs/audit.md defines."""

    rates: dict[str, Rate]
    outcomes: dict[str, Outcomes]  # For each of the sample's photos, for tests between two rates.
    shares: dict[str, float]  # Descriptions of the photos and maps, from 0 to 1.
    seeks_findings: bool

    def exceeds(self, first: str, second: str) -> bool:
        """Whether one outcome is more common than another, by more than luck."""
        return is_more_often(self.outcomes[first], self.outcomes[second])


def edited(
    network: Network, loader: PhotoLoader, sample: Sample, edits: dict[str, Edit], rows: np.ndarray
) -> Iterator[tuple[str, np.ndarray, Pixels]]:
    """Each edit's name, those of `rows` to which it applies, and their edited pixels."""
    lent = (edit.lenders[rows] for edit in edits.values() if edit.lenders is not None)
    needed = np.unique([rows, *lent])
    pixels = network.view(loader.pictures(sample.ids[needed]))[0]

    def view(places: np.ndarray) -> Pixels:
        return pixels[needed.searchsorted(places)]

    for name, edit in edits.items():
        if len(at := rows[edit.applies[rows]]):
            yield name, at, apply(edit, at, view, sample.grid, network.backbone.mean)


def answer(
    network: Network, loader: PhotoLoader, sample: Sample, edits: dict[str, Edit]
) -> dict[str, Answers]:
    n_photos, step = len(sample.ids), max(MIN_AT_ONCE, network.batch_size)
    answers = {name: np.full(n_photos, NOT_EDITED) for name in edits}
    with progress("Auditing", n_photos, "photos") as advance:
        for rows in np.split(np.arange(n_photos), range(step, n_photos, step)):
            for name, at, pixels in edited(network, loader, sample, edits, rows):
                answers[name][at] = answers_of(network.model, network.judge(pixels)).cpu().numpy()
            advance(len(rows))
    return answers


def count(sample: Sample, answers: dict[str, Answers]) -> Trials:
    rates, outcomes = {}, {}
    for name, given in {"whole": sample.answers, **answers}.items():
        is_edited, own = given != NOT_EDITED, sample.label_sets
        if (region := name.removesuffix("_swapped")) == name:
            rates[name] = Rate.accuracy(given[is_edited], own[is_edited])
            outcomes[name] = np.where(is_edited, is_among(given, own), sample.is_right)
            continue
        for side, labels in ((region, own), (f"outside_{region}", own[sample.donors])):
            follows = outcomes[f"follows_{side}"] = is_edited & is_among(given, labels)
            rates[f"follows_{side}"] = Rate.of(follows[is_edited], _blind_chance(sample))
    if sample.evidence is not None:
        rates |= _placement(sample, sample.evidence)
    return Trials(rates, outcomes, _shares(sample), sample.seeks_findings)


def _blind_chance(sample: Sample) -> float:
    """Of naming a label blindly. Shuffling would not do, as donors may all be of one class."""
    labels = sample.label_sets[sample.label_sets >= 0]
    return len(labels) / len(sample.ids) / len(np.unique(labels))


def _placement(sample: Sample, evidence: Regions) -> dict[str, Rate]:
    """How often most of the evidence lies on or beside what is marked, or else at the edge."""
    is_judged = evidence.any(1) & torch.from_numpy(sample.is_right)
    if sample.objects is not None:
        is_judged &= sample.objects.any(1)
    if not is_judged.any():
        return {}
    shares = F.normalize(evidence[is_judged].float(), p=1)
    if sample.objects is None:
        edges = regions.edges(sample.grid).float()
        return {"evidence_at_edge": Rate.of((shares @ edges > 0.5).numpy(), float(edges.mean()))}
    near = regions.widened(sample.objects[is_judged], sample.grid).float()
    is_on = (near @ shares.T > 0.5).numpy()  # By chance, another photo's evidence would be.
    return {"evidence_on_object": Rate.of(is_on.diagonal(), is_on.mean())}


def _shares(sample: Sample) -> dict[str, float]:
    shares = {"likeness": sample.likeness}
    centre = None if sample.objects is not None else ~regions.corners(sample.grid)[None]
    found = {"evidence": sample.evidence, "object": sample.objects, "centre": centre}
    for name, region in found.items():
        if region is not None:
            shares[f"{name}_area"] = float(region.float().mean(1).sum() / _n_present(region))
    if sample.evidence is not None:
        maps = sample.evidence[sample.evidence.any(1)]
        others = maps.roll(len(maps) // 2, 0)
        shares["evidence_overlap"] = float(
            (maps & others).sum() / (maps | others).sum().clamp_min(1)
        )
    return shares


def _n_present(region: Regions) -> int:
    return max(1, int(region.any(1).sum()))
