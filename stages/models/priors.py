"""Where a view's evidence lies, and which part each patch is: targets that any head can train on.

Both are linear in the patch tokens, and are fitted once, before training.
"""

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional as F

from cache.errors import PipelineError
from stages.backbones import gate
from stages.data.features import Features, Tokens
from stages.data.truth import Truth
from stages.images.geometry import Grid
from stages.images.views import EVAL, SEED
from stages.models import losses, part_centres
from stages.models.clean import Distance
from stages.models.evidence_rules import fit_regions, fit_shares, folds_of
from stages.models.grounding import WITHOUT_PRIOR, GroundedRecipe, clean_ids, has_probes, marked_ids
from stages.models.regions import Probes

PRIOR_TERMS = ("evidence", "part_prior")
MAX_TOKENS = 80_000
CERTAIN = 10.0  # A logit.
CENTRING = 0.85  # How much of an image's mean is taken off, so that parts are not species.
PEAK_SHARE = 0.3  # So the bar is lower in a photo that looks less like the marked ones.
EDGE = 0.1  # How gradually the region around a peak ends, as a share of the peak's height.


class Priors(nn.Module):
    directions: Float[Tensor, "1+part width"]  # The evidence's, then each part's centre.
    surround: Float[Tensor, " width"] | None  # The evidence's direction for nearby patches.
    bias: Float[Tensor, ""]
    peak_share: Float[Tensor, ""] | None
    focus: Float[Tensor, ""]  # How far the class token is a fit target for the parts.

    def __init__(self, width: int, n_parts: int, grid: Grid, recipe: GroundedRecipe) -> None:
        super().__init__()
        self.grid, self.recipe = grid, recipe
        has_masks = recipe.evidence == "masks"
        self.register_buffer("surround", torch.zeros(width) if has_masks else None)
        self.register_buffer("peak_share", torch.zeros(()) if has_masks else None)
        self.register_buffer("directions", torch.zeros(1 + n_parts, width))
        self.register_buffer("bias", torch.zeros(()))
        self.register_buffer("focus", torch.ones(()))

    def forward(self, tokens: Tokens) -> Float[Tensor, "batch patch part"]:
        """Each patch's share in each part. The shares add up to its evidence."""
        return self.share_out(tokens, self.logit(tokens).sigmoid())

    def logit(self, tokens: Tokens) -> Float[Tensor, "batch patch"]:
        """That a patch is evidence."""
        if self.recipe.evidence == "gate":
            return CERTAIN * (2.0 * gate.passed(tokens) - 1)
        return gate.evidence_logit(
            tokens, self.grid, self.directions[0], self.surround, self.bias, self.peak_share
        )

    def rule(self) -> str | None:
        """The evidence as a gate, where it is fitted to an object or to masks."""
        if self.recipe.evidence not in ("object", "masks", None):  # Format version 1 has None.
            return None
        return gate.pack(self.directions[0], self.surround, self.bias, self.peak_share)

    def share_out(
        self, tokens: Tokens, evidence: Float[Tensor, "batch patch"]
    ) -> Float[Tensor, "batch patch part"]:
        if len(self.directions) == 2:
            return evidence[..., None]
        along = (self.directions[1:].to(tokens.dtype) @ tokens.mT).float()
        nearness = along / tokens.norm(dim=-1)[:, None].float().clamp_min(1e-12)
        parts = (_centred(nearness.mT, evidence).mT / part_centres.TEMPERATURE).softmax(1)
        return (parts * evidence[:, None]).mT

    def terms(
        self, parts: losses.Maps, prior: losses.Maps, targets: Tensor, clean: Bool[Tensor, " class"]
    ) -> losses.Terms:
        """The losses that hold a head's foreground maps to `prior`, which `forward` gave."""
        target = prior * (targets * ~clean).amax(1)[:, None, None]
        return {
            "evidence": lambda: losses.evidence(parts.sum(-1), target.sum(-1)),
            "part_prior": lambda: losses.part_prior(parts, target),
        }

    def fit(self, features: Features) -> None:
        recipe = self.recipe
        probes = Probes(features) if has_probes(features) else None
        limit = max(8, MAX_TOKENS // features.grid.n_patches)
        if recipe.evidence == "masks":
            tokens = self._fit_to_masks(features, limit)
            if probes:
                self.focus.fill_(probes.focus(self._regions(features, probes)))
        elif recipe.evidence == "patches" and recipe.clean:
            tokens = self._fit_to_distances(features, limit)
        elif recipe.evidence in ("texture", "gate", *WITHOUT_PRIOR):
            tokens = features.tokens(features.ids("train")[:limit], self.bias.device)
            self.bias.fill_(CERTAIN)
        else:
            assert probes
            regions = (
                probes.subject() if recipe.evidence == "subject" else probes.giving_the_class()
            )
            self.focus.fill_(probes.focus(regions))
            chosen = np.linspace(0, len(regions) - 1, min(len(regions), limit)).astype(int)
            tokens = features.tokens(probes.ids[chosen], self.bias.device)
            targets = regions.gather(1, probes.regions)[chosen].to(tokens.device)
            self.directions[0], self.bias[...] = fit_regions(tokens, targets)
        if (n_parts := len(self.directions) - 1) > 1:
            logits = self.logit(tokens)
            evidence = ((logits > 0) | (logits == logits.max())).float()
            shapes = _centred(F.normalize(tokens, dim=-1), evidence)
            self.directions[1:] = part_centres.fit_centres(shapes, evidence, self.grid, n_parts)

    def _fit_to_masks(self, features: Features, limit: int) -> Tokens:
        """Return the tokens of the marked photos. A few are fitted in augmented views too.

        Some clean photos join them, as all background.
        """
        recipe = self.recipe
        assert features.annotations is not None and recipe.masks
        ids, truth = (
            marked_ids(features, recipe.clean_class, min(recipe.masks, limit)),
            Truth(features.annotations),
        )
        augmented = [view for view in features.training_views if view.startswith(SEED)]
        device, views = self.bias.device, [EVAL, *augmented][: limit // len(ids)]
        pieces, regions = [], []
        for view in views:
            for some, seen in features.views(ids, device, view):
                found = truth.regions(some, seen.affine.cpu(), features.grid)
                regions += [found[at] for at in range(len(some))]
                pieces.append(seen.tokens)
        shares = torch.stack(regions).to(device)
        if not (shares > 0).any():
            raise PipelineError("The training photos' masks are all empty. Pass --masks 0.")
        # The best patch of a finding that is smaller than a patch counts in full.
        best = shares[: len(ids)].nan_to_num().amax(1, keepdim=True).clamp_min(1e-6)
        shares = (shares / best.repeat(len(views), 1)).clamp_max(1)
        clean = clean_ids(features, recipe.clean_class)[: max(limit // 4, 1) * recipe.clean]
        tokens = torch.cat(pieces + [seen.tokens for _, seen in features.views(clean, device)])
        shares = F.pad(shares, (0, 0, 0, len(clean)))
        are_exact = len(truth.get("mask", ids)[0]) > len(ids) / 2
        both = torch.cat([tokens, self.grid.blur(tokens.mT, gate.SURROUND).mT], -1)
        if are_exact:
            folds = torch.cat([folds_of(len(ids)).repeat(len(views)), folds_of(len(clean))])
            # Where some photos hold nothing, a photo's peak may be no finding at all.
            share = 0.0 if recipe.clean or not (shares[: len(ids)] > 0).any(1).all() else PEAK_SHARE
            direction, self.bias[...] = fit_shares(both, shares, folds, share)
            self.peak_share = self.bias.new_tensor(share)
        else:
            direction, self.bias[...] = fit_regions(both, shares > 0.5)
        self.directions[0], self.surround = direction.chunk(2)
        return tokens[: len(ids)]

    def _fit_to_distances(self, features: Features, limit: int) -> Tokens:
        device, clean = self.bias.device, clean_ids(features, self.recipe.clean_class)
        ids = features.ids("train")
        tokens = features.tokens(ids[~np.isin(ids, clean)][:limit], device)
        distances = Distance(features.width).fit(features.tokens(clean[:limit], device))(tokens)
        self.directions[0], self.bias[...] = fit_shares(
            tokens, peak_region(distances), folds_of(len(tokens))
        )
        self.focus.zero_()
        return tokens

    def _regions(self, features: Features, probes: Probes) -> Bool[Tensor, "probe region"]:
        """The probed regions that are mostly evidence."""
        pieces = features.views(probes.ids, self.bias.device)
        evidence = torch.cat([self.logit(views.tokens).sigmoid().cpu() for _, views in pieces])
        return ((evidence - 0.5)[..., None] * F.one_hot(probes.regions, probes.n_regions)).sum(
            1
        ) > 0


def peak_region(scores: Float[Tensor, "*batch patch"]) -> Float[Tensor, "*batch patch"]:
    """Near 1 where a score is over halfway from its photo's mean to its peak, and else near 0."""
    low, high = scores.mean(-1, keepdim=True), scores.amax(-1, keepdim=True)
    return (((scores - low) / (high - low).clamp_min(1e-6) - 0.5) / EDGE).sigmoid()


def _centred(values: Tokens, evidence: Float[Tensor, "batch patch"]) -> Tokens:
    weights = evidence[..., None] / (evidence.sum(1)[:, None, None] + 1e-3)
    return values - CENTRING * (values * weights).sum(1, keepdim=True)
