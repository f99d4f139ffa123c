"""Where a view's evidence lies, and which part each patch is: targets that any head can train on.

Both are linear in the patch tokens, and are fitted once from the cache's region probes.
"""

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional as F

from cache.errors import PipelineError
from stages.console import note
from stages.data.features import Features
from stages.images.views import PROBES, REGIONS
from stages.kmeans import kmeans
from stages.models import losses
from stages.models.regions import judge_regions

PRIOR_TERMS = ("evidence", "part_prior")
MAX_TOKENS = 80_000
PENALTIES = (2e-3, 2e-4, 2e-4)  # Of successive fits, for tokens of unit total variance.
THRESHOLD = 0.54  # On the way from the background's mean score to the evidence's...
LEAN = 0.04  # ...and further for each unit of the background's log odds.
LOGIT_GAP = 12.0  # Between those two means.
CERTAIN = 10.0  # A logit.
CENTRING = 0.85  # How much of an image's mean is taken off, so that parts are not species.
PART_TEMPERATURE = 0.05

Tokens = Float[Tensor, "batch patch width"]


class Priors(nn.Module):
    directions: Float[Tensor, "1+part width"]  # The evidence's, then each part's centre.
    bias: Float[Tensor, ""]
    focus: Float[Tensor, ""]  # How far the class token is a fit target for the parts.

    def __init__(self, width: int, n_parts: int) -> None:
        super().__init__()
        self.register_buffer("directions", torch.zeros(1 + n_parts, width))
        self.register_buffer("bias", torch.zeros(()))
        self.register_buffer("focus", torch.ones(()))

    def forward(self, tokens: Tokens) -> Float[Tensor, "batch patch part"]:
        """Each patch's share in each part. The shares add up to its evidence."""
        along = (self.directions.to(tokens.dtype) @ tokens.mT).float()
        evidence = (along[:, :1] + self.bias).sigmoid()
        nearness = along[:, 1:] / tokens.norm(dim=-1)[:, None].float().clamp_min(1e-12)
        parts = (_centred(nearness.mT, evidence[:, 0]).mT / PART_TEMPERATURE).softmax(1)
        return (parts * evidence).mT

    def terms(
        self, parts: losses.Maps, prior: losses.Maps, targets: Tensor, clean: Bool[Tensor, " class"]
    ) -> losses.Terms:
        """The losses that hold a head's foreground maps to `prior`, which `forward` gave."""
        target = prior * (targets * ~clean).amax(1)[:, None, None]
        return {
            "evidence": lambda: losses.evidence(parts.sum(-1), target.sum(-1)),
            "part_prior": lambda: losses.part_prior(parts, target),
        }

    def fit(self, features: Features, clean: Bool[Tensor, " class"]) -> None:
        device = self.bias.device
        ids, probes = features.read_section(PROBES, REGIONS)
        if not len(ids):
            raise PipelineError(
                f"This recipe needs region probes, and {features.location} has none. Run "
                "`pipeline embed` again with --probes 300, or use --recipe paper."
            )
        verdict = judge_regions(features, ids, probes["cls"].float())
        self.focus.fill_(verdict.focus)
        if verdict.absent is not None:
            clean[verdict.absent] = True
            note(
                f"No region stands out in class {features.classes[verdict.absent]!r}, so it is "
                "taken to mean that nothing is there."
            )
        shown = torch.from_numpy(features.labels(features.classes)[ids])
        chosen = _spread(~clean.cpu()[shown], MAX_TOKENS // probes["regions"].shape[1])
        tokens = torch.cat([views.tokens for _, views in features.views(ids[chosen], device)])
        if verdict.evidence is None:
            note("No region gives the class much better than the rest: all of a photo is evidence.")
            self.bias.fill_(CERTAIN)
        else:
            targets = verdict.evidence.gather(1, probes["regions"].long())[chosen]
            self.directions[0], self.bias[...] = _fit_evidence(tokens, targets.to(device))
        evidence = (tokens @ self.directions[0] + self.bias > 0).float()
        shapes = F.normalize(_centred(F.normalize(tokens, dim=-1), evidence), dim=-1)
        self.directions[1:] = kmeans(shapes[evidence > 0][None], len(self.directions) - 1)[0][0]


def _centred(values: Tokens, evidence: Float[Tensor, "batch patch"]) -> Tokens:
    weights = evidence[..., None] / (evidence.sum(1)[:, None, None] + 1e-3)
    return values - CENTRING * (values * weights).sum(1, keepdim=True)


def _spread(allowed: Bool[Tensor, " probe"], most: int) -> np.ndarray:
    places = allowed.nonzero()[:, 0].numpy()
    return places[np.linspace(0, len(places) - 1, min(len(places), max(most, 8))).astype(int)]


def _fit_evidence(tokens: Tokens, targets: Bool[Tensor, "batch patch"]) -> tuple[Tensor, Tensor]:
    """Regions are coarse, so fit a stiff model to them, then refit it to its own verdicts."""
    x = tokens.flatten(0, 1)
    mean, scale = x.mean(0), x.var(0).sum().sqrt().clamp_min(1e-6)
    x = F.pad((x - mean) / scale, (0, 1), value=0.1)
    sides = targets.flatten()
    for penalty in PENALTIES:
        weights = _logistic_regression(x, sides, penalty)
        scores = x[:, :-1] @ weights[:-1]
        # A stiff model's own threshold can leave a small object out altogether.
        threshold = scores.quantile(1 - sides.float().mean())
        for _ in range(10):
            low, high = scores[scores <= threshold].mean(), scores[scores >= threshold].mean()
            odds = (scores < threshold).float().mean().clamp(0.3, 0.95).logit()
            threshold = low.lerp(high, THRESHOLD + LEAN * odds)
        sides = scores > threshold
    gain = LOGIT_GAP / (high - low).clamp_min(1e-6)
    direction = gain * weights[:-1] / scale
    return direction, -gain * threshold - mean @ direction


def _logistic_regression(x: Tensor, y: Tensor, penalty: float) -> Tensor:
    """The last column of `x` is the constant, whose weight goes unpenalised."""
    weights = torch.zeros(x.shape[1], device=x.device, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=12, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = F.binary_cross_entropy_with_logits(x @ weights, y.float())
        value = value + penalty * weights[:-1].square().sum()
        value.backward()
        return value.detach()

    optimiser.step(loss)
    return weights.detach()
