"""Find an object's parts without labels: start from k-means, train, and keep the best start.

K-means alone lands on a different set of parts from each start, and its own error does not say
which is best. Training asks more of a part: that it be in every photo, and in one place.
"""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from stages.images.geometry import Grid
from stages.kmeans import kmeans

TEMPERATURE = 0.05
N_STARTS, MIN_POINTS_PER_PART = 8, 64
N_STEPS, TOKENS_PER_STEP, RATE = 120, 4096, 0.01
PRESENCE_WEIGHT, SPREAD_WEIGHT = 0.5, 0.3  # Against the patches' likeness to their centres.


def fit_centres(
    shapes: Float[Tensor, "image patch width"],
    evidence: Float[Tensor, "image patch"],
    grid: Grid,
    n_parts: int,
) -> Float[Tensor, "part width"]:
    """`shapes` are unit tokens less most of their photo's mean. `evidence` is 0 or 1."""
    centres = _starts(F.normalize(shapes[evidence > 0], dim=-1), n_parts).requires_grad_()
    step, places = max(1, TOKENS_PER_STEP // grid.n_patches), grid.centres().to(shapes.device)
    batches = list(zip(shapes.split(step), evidence.split(step), strict=True))
    optimiser = torch.optim.Adam([centres])
    for number in range(N_STEPS):
        optimiser.param_groups[0]["lr"] = RATE * (1 - number / N_STEPS)
        optimiser.zero_grad()
        _loss(centres, *batches[number % len(batches)], places).sum().backward()
        optimiser.step()
    trained = F.normalize(centres.detach(), dim=-1)
    return trained[torch.stack([_loss(trained, *each, places) for each in batches]).sum(0).argmin()]


def _starts(
    points: Float[Tensor, "point width"], n_parts: int
) -> Float[Tensor, "start part width"]:
    """Each start clusters its own stretch of the points, which come photo by photo."""
    n_each = min(len(points), max(len(points) // N_STARTS, MIN_POINTS_PER_PART * n_parts))
    firsts = torch.arange(N_STARTS)[:, None] * len(points) // N_STARTS
    return kmeans(points[(firsts + torch.arange(n_each)) % len(points)], n_parts)[0]


def _loss(
    centres: Float[Tensor, "start part width"],
    shapes: Float[Tensor, "image patch width"],
    evidence: Float[Tensor, "image patch"],
    places: Float[Tensor, "patch 2"],
) -> Float[Tensor, " start"]:
    logits = torch.einsum("skw,ipw->sikp", F.normalize(centres, dim=-1) / TEMPERATURE, shapes)
    likeness = TEMPERATURE * (logits.logsumexp(2) * evidence).sum((1, 2)) / (evidence.sum() + 1e-6)
    maps = logits.softmax(2) * evidence[:, None]
    spread = _scatter(maps, places).sum(2) / (
        _scatter(evidence, places) + 0.01 * evidence.sum(1) + 1e-6
    )
    return -likeness - PRESENCE_WEIGHT * maps.amax(3).mean((1, 2)) + SPREAD_WEIGHT * spread.mean(1)


def _scatter(
    maps: Float[Tensor, "*batch patch"], places: Float[Tensor, "patch 2"]
) -> Float[Tensor, "*batch"]:
    """The sum of the squared distances of a map's patches from its centroid."""
    return maps @ places.square().sum(1) - (maps @ places).square().sum(-1) / (maps.sum(-1) + 1e-3)
