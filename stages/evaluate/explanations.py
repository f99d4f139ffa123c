"""Measures of an explanation against keypoints, boxes and masks, pooled over a split."""

import math
from collections import Counter, defaultdict

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from stages.data.truth import IGNORE, Truth, read_mask
from stages.images.geometry import Affine, Grid, inside, invert, over_photo, sample, transform
from stages.models.heads import IN_EVIDENCE
from stages.models.metrics import average_precision

MASK_SIDE = 112  # Maps are compared with masks on a grid of at least this side.
POINTS_PER_PATCH = 7  # Along each side, where a heatmap is compared with a mask.
POINTING_REACH = 2 / 32  # A 32nd of the frame's side.
N_PART_IDS = 256
RIDGE = 1e-6

Maps = Float[Tensor, "batch patch part"]


class Measures:
    """Feed it the evaluated split with `add`, and training images with `fit_keypoints`."""

    def __init__(self, truth: Truth, grid: Grid, n_parts: int) -> None:
        self._truth, self._grid, self._n_parts = truth, grid, n_parts
        self._hits: defaultdict[str, float] = defaultdict(float)
        self._totals: Counter[str] = Counter()
        self._tables: dict[str, np.ndarray] = {}  # True part against winning map.
        self._fitted: list[tuple[Tensor, Tensor]] = []
        self._tested: list[tuple[Tensor, Tensor]] = []

    def add(
        self, ids: np.ndarray, maps: Maps, evidence: Float[Tensor, "batch patch"], affine: Affine
    ) -> None:
        stacked, affine = torch.cat([maps, evidence[..., None]], -1).cpu(), affine.cpu()
        self._add_keypoints(ids, stacked, affine)
        self._add_boxes(ids, stacked[..., -1], affine)
        for kind, needed in (("mask", stacked[..., -1:]), ("part_mask", stacked)):
            for at, png in zip(*self._truth.get(kind, ids), strict=True):
                self._add_mask(kind, png, needed[at], affine[at])
        self._tested += self._landmarks(ids, maps.cpu(), affine)

    def add_heatmaps(
        self, ids: np.ndarray, heatmaps: Float[Tensor, "batch patch"], affine: Affine
    ) -> None:
        """These are judged over the whole photo, and only where it has something to find."""
        fine = self._grid.finer(POINTS_PER_PATCH)
        places, whole = fine.centres(), torch.eye(2, 3).expand(len(ids), -1, -1)
        values = over_photo(heatmaps.cpu(), self._grid, affine.cpu(), fine).flatten(1)
        for at, shares in self._truth.regions(ids, whole, fine).items():
            if (largest := float(shares.nan_to_num().max())) > 0:
                known, marked = shares.isfinite(), shares >= min(0.5, largest)
                peaks = places[values[at] >= values[at].max() * (1 - 1e-6)]
                gaps, _ = KDTree(places[marked], 256, balanced_tree=False).query(peaks)
                precision = average_precision(values[at, known].numpy(), marked[known].numpy())
                self._hits["pointing"] += float(np.mean(gaps <= POINTING_REACH))
                self._hits["pixel_ap"] += precision / 100
                self._totals.update(pointing=1, pixel_ap=1)

    def fit_keypoints(
        self, ids: np.ndarray, maps: Maps, evidence: Float[Tensor, "batch patch"], affine: Affine
    ) -> None:
        self._fitted += self._landmarks(ids, maps.cpu(), affine.cpu())

    def results(self) -> dict[str, float]:
        found = {name: self._hits[name] / max(total, 1) for name, total in self._totals.items()}
        table = self._tables.get("part_mask", self._tables.get("keypoints"))
        if table is not None and table.any():
            found |= {"part_nmi": mutual_information(table), "part_ari": rand_index(table)}
        if self._fitted and self._tested:
            found["keypoint_error"] = _regression_error(self._fitted, self._tested)
        return {name: 100 * value for name, value in found.items()}

    def _add_keypoints(self, ids: np.ndarray, stacked: Maps, affine: Affine) -> None:
        at, in_photo = self._truth.points("keypoints", ids)
        if at:
            points = transform(invert(affine[at]), in_photo)
            visible = inside(points)  # False for NaN, which marks a hidden keypoint.
            values = sample(stacked[at], self._grid, points.nan_to_num())[visible]
            self._count("keypoint_recall", values[:, -1] > IN_EVIDENCE, torch.ones(len(values)))
            self._tabulate("keypoints", visible.nonzero()[:, 1], values[:, :-1])

    def _add_boxes(self, ids: np.ndarray, evidence: Tensor, affine: Affine) -> None:
        places = transform(affine, self._grid.centres()[None])[:, :, None]
        for at, boxes in self._truth.boxes(ids).items():
            in_box = ((places[at] >= boxes[:, 0]) & (places[at] <= boxes[:, 1])).all(-1).any(1)
            self._count(
                "box_precision", in_box & (evidence[at] > IN_EVIDENCE), evidence[at] > IN_EVIDENCE
            )

    def _add_mask(self, kind: str, png: bytes, stacked: Tensor, affine: Tensor) -> None:
        mask = torch.tensor(read_mask(png), dtype=torch.float32)
        fine = Grid(*(max(MASK_SIDE, 2 * side) for side in self._grid))
        places = fine.centres()[None]
        in_photo = transform(affine[None], places)[None]
        true = (
            F.grid_sample(mask[None, None], in_photo, "nearest", "border", False).flatten().long()
        )
        square = stacked.T.unflatten(1, self._grid)
        values = F.interpolate(square[None], fine, mode="bilinear")[0].flatten(1).T
        is_known = true != IGNORE
        if kind == "part_mask":
            self._tabulate(kind, true[is_known], values[is_known, :-1])
        if kind == "mask" or "mask" not in self._truth.kinds:
            found, marked = is_known & (values[:, -1] > IN_EVIDENCE), is_known & (true > 0)
            self._count("foreground_iou", found & marked, found | marked)

    def _landmarks(
        self, ids: np.ndarray, maps: Maps, affine: Affine
    ) -> list[tuple[Tensor, Tensor]]:
        """Part centroids and keypoints, in units of each image's box (or frame, without one)."""
        at, keypoints = self._truth.points("keypoints", ids)
        if not at:
            return []
        parts = maps[at, :, : self._n_parts] + 1e-12
        places = transform(affine[at], self._grid.centres()[None])
        centroids = parts.mT @ places / parts.sum(1)[..., None]
        corners = torch.tensor([[-1.0, -1], [1, 1]]).repeat(len(at), 1, 1)
        for row, boxes in self._truth.boxes(ids[at]).items():
            corners[row] = boxes[0]
        origin, extent = corners[:, :1], corners.diff(dim=1).clamp_min(1e-3)
        keypoints[~inside(transform(invert(affine[at]), keypoints))] = math.nan
        return [((centroids - origin) / extent, (keypoints - origin) / extent)]

    def _count(self, name: str, hits: Tensor, total: Tensor) -> None:
        self._hits[name] += int(hits.sum())
        self._totals[name] += int(total.sum())

    def _tabulate(self, kind: str, true: Tensor, shares: Tensor) -> None:
        """Background maps count as one."""
        parts, background = shares[:, : self._n_parts], shares[:, self._n_parts :]
        winners = torch.cat([parts, background.sum(1, keepdim=True)], 1).argmax(1)
        table = self._tables.setdefault(kind, np.zeros((N_PART_IDS, self._n_parts + 1)))
        np.add.at(table, (true.numpy(), winners.numpy()), 1)


def mutual_information(table: np.ndarray) -> float:
    """Normalised by the mean of the two entropies. A table of counts keeps memory flat."""

    def entropy(counts: np.ndarray) -> float:
        shares = counts[counts > 0] / counts.sum()
        return float(-(shares * np.log(shares)).sum())

    apart = entropy(table.sum(0)) + entropy(table.sum(1))
    return 2 * (apart - entropy(table)) / apart if apart else 1.0


def rand_index(table: np.ndarray) -> float:
    """Adjusted for chance."""

    def pairs(counts: np.ndarray) -> float:
        return float((counts * (counts - 1) / 2).sum())

    rows, columns = pairs(table.sum(1)), pairs(table.sum(0))
    chance = rows * columns / max(pairs(table.sum()), 1)
    room = (rows + columns) / 2 - chance
    return (pairs(table) - chance) / room if room else 1.0


def _regression_error(
    fitted: list[tuple[Tensor, Tensor]], tested: list[tuple[Tensor, Tensor]]
) -> float:
    """Regress each keypoint on the centroids where it is visible, and return the mean distance."""
    (x, y), (test_x, test_y) = (
        [torch.cat(side).double() for side in zip(*pairs, strict=True)]
        for pairs in (fitted, tested)
    )
    x, test_x = (F.pad(centroids.flatten(1), (0, 1), value=1) for centroids in (x, test_x))
    errors = []
    for known, true in zip(y.unbind(1), test_y.unbind(1), strict=True):
        seen = known[:, 0].isfinite()
        gram = x[seen].T @ x[seen] + RIDGE * torch.eye(x.shape[1])
        errors.append(
            (test_x @ torch.linalg.solve(gram, x[seen].T @ known[seen]) - true).norm(dim=1)
        )
    return float(torch.cat(errors).nanmean().nan_to_num())
