"""Batched k-means on unit vectors. It is deterministic, and needs no seed."""

import torch
from jaxtyping import Float, Int
from torch import Tensor


def kmeans(
    points: Float[Tensor, "batch point width"], k: int, n_rounds: int = 20
) -> tuple[Float[Tensor, "batch k width"], Int[Tensor, "batch point"]]:
    """Return unit centres, and each point's cluster.

    Clusters start by halving the widest one along its main axis. Starting from far-apart points
    instead would spend clusters on the outlier tokens that vision transformers have.
    """
    clusters = torch.zeros(points.shape[:2], dtype=torch.long, device=points.device)
    for new in range(1, k):
        members = _members(clusters, new)
        sums, sizes = members @ points, members.sum(-1).clamp_min(1)
        widest = (members.sum(-1) - sums.square().sum(-1) / sizes).argmax(1)
        chosen = (clusters == widest[:, None])[..., None]
        mean = (points * chosen).sum(1, keepdim=True) / chosen.sum(1, keepdim=True).clamp_min(1)
        centred = (points - mean) * chosen
        axis = torch.ones_like(mean).mT
        for _ in range(10):  # Power iteration.
            axis = torch.nn.functional.normalize(centred.mT @ (centred @ axis), dim=1)
        clusters = torch.where((centred @ axis)[..., 0] > 0, new, clusters)
    for _ in range(n_rounds):
        centres = torch.nn.functional.normalize(_members(clusters, k) @ points, dim=-1)
        clusters = (points @ centres.mT).argmax(-1)
    return centres, clusters


def _members(clusters: Int[Tensor, "batch point"], k: int) -> Float[Tensor, "batch k point"]:
    return (clusters[:, None] == torch.arange(k, device=clusters.device)[:, None]).float()
