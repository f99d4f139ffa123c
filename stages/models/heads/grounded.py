"""ComFe tied to the pixels: components with fixed roles, which read only where the evidence is."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from stages.data.features import Features, Views
from stages.models import losses
from stages.models.grounding import GroundedRecipe, clean_ids, ground
from stages.models.heads import register
from stages.models.heads.base import HeadOutput, Shape, Tokens, full_precision
from stages.models.heads.decoder import FoldedLayer
from stages.models.heads.patches import PatchScorer, PatchScores
from stages.models.heads.prototypes import Components, PrototypeHead, PrototypeRecipe
from stages.models.losses import Terms
from stages.models.priors import PRIOR_TERMS, Priors, peak_region
from stages.models.tasks import Targets, Task
from stages.settings import setting

QUERY_SCALE = 0.3
PROTOTYPE_SCALE = 0.2  # Only their direction counts, and short ones turn faster.
FAINTEST = 1e-6
PATCH_WEIGHTS = {"patch": 1.0, "sparsity": 1.0}
PATCH_RATE = 2.0  # Of the scorer, against the rest.
VOTE_SHARE = 0.5  # Of the parts' logits, where they join the patches'.
TOKENS_PER_BATCH = 2**15


@dataclass(frozen=True, kw_only=True)
class GroundedComFeRecipe(PrototypeRecipe, GroundedRecipe):
    backgrounds: int = setting(1, "Grounded ComFe's background components.", min=1)

    @property
    def scores_patches(self) -> bool:
        """An object's parts need no help. Anything smaller or vaguer does."""
        return self.evidence is not None and (self.evidence != "object" or self.clean)


GROUNDED = GroundedComFeRecipe(
    head="comfe",
    name="grounded",
    loss_weights={
        "classification": 1.0,
        "role": 0.5,
        "distillation": 10.0,
        "evidence": 2.0,
        "part_prior": 2.0,
    },
    min_steps=250,
    learning_rate=1.5e-3,
    parts=8,
    layers=1,
    attention_heads=4,
    hidden=384,
    class_temperature=0.1,
)


class _Seen(NamedTuple):
    logits: Float[Tensor, "batch class"]
    maps: Float[Tensor, "batch patch component"]
    votes: Float[Tensor, "batch part class"]  # Logits.
    weights: Float[Tensor, "batch part"]
    components: Components
    prior: Float[Tensor, "batch patch part"]
    scores: PatchScores | None


@register(GROUNDED, default=True)
class Grounded(PrototypeHead):
    """The first `parts` components are parts of the object, and vote. The rest are background."""

    TERMS = (*GROUNDED.loss_weights, *PATCH_WEIGHTS, "consistency", "cluster", "contrast")
    PAIRED_TERMS = ("consistency",)
    recipe: GroundedComFeRecipe

    def __init__(self, recipe: GroundedComFeRecipe, shape: Shape, task: Task) -> None:
        n_prototypes = shape.n_classes * recipe.prototypes_per_class
        super().__init__(recipe, shape, task, recipe.parts + recipe.backgrounds, n_prototypes)
        self.priors = Priors(shape.width, recipe.parts)
        self.scorer = (
            PatchScorer(shape.width, shape.n_classes, recipe.clean)
            if recipe.scores_patches
            else None
        )
        # Each component starts as the mean of the patches that it attends to. A random decoder
        # takes thousands of steps to learn that much.
        with torch.no_grad():
            self.prototypes.mul_(PROTOTYPE_SCALE)
            self.queries.mul_(QUERY_SCALE)
            self.query_positions.mul_(QUERY_SCALE)
            for layer in cast(list[FoldedLayer], self.layers):
                layer.pass_patches_through()
            for parameter in self.project[-1].parameters():
                nn.init.zeros_(parameter)

    @classmethod
    def adapt(
        cls,
        recipe: GroundedComFeRecipe,
        features: Features,
        given: Container[str],
        device: torch.device,
    ) -> GroundedComFeRecipe:
        recipe, changes = ground(recipe, features, device), dict[str, Any]()
        if recipe.clean or recipe.evidence == "patches":
            changes["parts"] = 1  # A finding is seldom large enough to have parts.
        if features.encoding.tile:
            changes["batch_size"] = max(8, TOKENS_PER_BATCH // features.grid.n_patches)
        weights = recipe.loss_weights
        if recipe.scores_patches:  # Its maps are the priors themselves, so need no holding to them.
            added = {t: w for t, w in PATCH_WEIGHTS.items() if f"{t}_weight" not in given}
            weights = {t: w for t, w in (weights | added).items() if t not in PRIOR_TERMS}
        unused = [
            t
            for t in PATCH_WEIGHTS
            if not recipe.scores_patches or (t == "sparsity" and not recipe.clean)
        ]
        weights = {term: weight for term, weight in weights.items() if term not in unused}
        return replace(
            recipe, loss_weights=weights, **{k: v for k, v in changes.items() if k not in given}
        )

    def prepare(self, features: Features) -> None:
        recipe = self.recipe
        if recipe.clean_class is not None:
            self.clean[features.classes.index(recipe.clean_class)] = True
        if recipe.evidence == "patches" and recipe.parts == 1:
            self.priors.focus.zero_()  # Nothing else of the priors is used.
        else:
            self.priors.fit(features, recipe)
        if self.scorer:
            self.scorer.fit(features, clean_ids(features, recipe.clean_class))

    def forward(self, tokens: Tokens, cls: Float[Tensor, "batch width"]) -> HeadOutput:
        seen, n_backgrounds = self._look(tokens), self.recipe.backgrounds
        return HeadOutput(
            seen.logits,
            seen.maps,
            seen.maps[..., :-n_backgrounds].sum(-1),
            F.pad(self.task.activate(seen.votes), (0, 0, 0, n_backgrounds)),
            F.pad(seen.weights, (0, n_backgrounds)),
            seen.components[:, 0],
        )

    def terms(self, views: Views, targets: Targets) -> Terms:
        seen, n_parts = self._look(views.tokens), self.n_parts
        offsets = self.task.offsets(self.frequencies)

        def errors(
            logits: Tensor, targets: Targets, smoothing: float = self.recipe.label_smoothing
        ) -> Tensor:
            return self.task.loss(logits + offsets, targets, smoothing)

        terms: Terms = {
            "classification": lambda: errors(seen.logits, targets).mean(),
            "role": lambda: losses.role(errors(seen.votes, targets[:, None]), seen.weights),
            "distillation": lambda: (
                self.priors.focus
                * losses.distillation(seen.components[:, 0, :n_parts], seen.weights, views.cls)
            ),
            "consistency": lambda: losses.consistency(
                seen.maps[:, :, None], self.shape.grid, views.affine
            ),
            "cluster": lambda: losses.cluster(
                self.patch_similarity(views.tokens, seen.components).mT
            ),
            "contrast": lambda: losses.contrast(seen.components),
            **self.priors.terms(seen.maps[..., :n_parts], seen.prior, targets, self.clean),
        }
        if (scores := seen.scores) is not None:
            terms["patch"] = lambda: errors(self._pool(scores), targets, 0).mean()
            terms["sparsity"] = lambda: losses.sparsity(self._any_finding(scores), scores.prior)
        return terms

    def heatmaps(
        self, tokens: Tokens, output: HeadOutput, labels: Int[Tensor, "batch label"]
    ) -> Float[Tensor, "batch label patch"]:
        """Each patch's own score for the label, from the photo's lowest to its highest."""
        if self.scorer:
            scores, within = self._score(tokens), torch.ones_like(output.evidence[:, None])
            logits = scores.logits
            if not self.recipe.clean:  # Only what sets a class apart from the others counts.
                logits = (
                    logits
                    - logits.mean(1, keepdim=True) * (self.shape.n_classes > 1)
                    + scores.prior[:, None]
                )
        else:
            similarity = self.prototype_similarity(F.normalize(tokens, dim=-1))
            logits, within = self.by_class(similarity).logsumexp(-1).mT, output.evidence[:, None]
            logits = logits - logits.mean(1, keepdim=True)
        chosen = logits.gather(1, labels[..., None].expand(-1, -1, logits.shape[2]))
        low, high = chosen.amin(-1, keepdim=True), chosen.amax(-1, keepdim=True)
        return within * ((chosen - low) / (high - low).clamp_min(1e-6)).square()

    def parameter_groups(self) -> list[dict[str, Any]]:
        own = set(self.scorer.parameters()) if self.scorer else set()
        return [
            group | {"params": [p for p in group["params"] if (p in own) == is_own], "rate": rate}
            for group in super().parameter_groups()
            for is_own, rate in ((False, 1.0), (True, PATCH_RATE))
        ]

    def _look(self, tokens: Tokens) -> _Seen:
        if not self.scorer:
            prior = self.priors(tokens)
            components = self._components(tokens, prior)
            with full_precision(components):
                maps = self.patch_similarity(tokens, components)[:, 0].softmax(1).mT
                logits, votes, weights = self._vote(components[:, 0], maps.detach())
            return _Seen(logits, maps, votes, weights, components, prior, None)
        scores = self._score(tokens)
        if self.recipe.clean or self.recipe.evidence == "patches":
            evidence = self._peaks(scores).detach()
        else:
            evidence = self.priors.logit(tokens).sigmoid()
        prior = self.priors.share_out(tokens, evidence)
        components = self._components(tokens, prior)
        rest = (1 - evidence[..., None]).expand(
            -1, -1, self.recipe.backgrounds
        ) / self.recipe.backgrounds
        maps = torch.cat([prior, rest], -1)
        with full_precision(components):
            logits, votes, weights = self._vote(components[:, 0], maps)
            logits = VOTE_SHARE * logits + self._pool(scores)
        return _Seen(logits, maps, votes, weights, components, prior, scores)

    def _score(self, tokens: Tokens) -> PatchScores:
        assert self.scorer
        if self.recipe.evidence == "patches":
            return self.scorer(tokens, torch.zeros_like(tokens[..., 0], dtype=torch.float32))
        return self.scorer(tokens, F.logsigmoid(self.priors.logit(tokens)))

    def _pool(self, scores: PatchScores) -> Float[Tensor, "batch class"]:
        """No patch speaks for the clean class. It gains what the strongest finding lacks."""
        pooled = scores.pooled()
        strongest = pooled.masked_fill(self.clean, -1e4).amax(1, keepdim=True)
        return torch.where(self.clean, -strongest, pooled)

    def _any_finding(self, scores: PatchScores) -> Float[Tensor, "batch patch"]:
        return scores.logits.masked_fill(self.clean[:, None], -1e4).logsumexp(1)

    def _peaks(self, scores: PatchScores) -> Float[Tensor, "batch patch"]:
        """The region around the best class's peak, and those of any other labels that are given."""
        pooled = scores.pooled().masked_fill(self.clean, -1e4)
        chosen = self.task.choose(self.task.activate(pooled)) | (
            pooled == pooled.amax(1, keepdim=True)
        )
        return (peak_region(scores.logits + scores.prior[:, None]) * chosen[..., None]).amax(1)

    def _components(self, tokens: Tokens, prior: Float[Tensor, "batch patch part"]) -> Components:
        evidence = prior.sum(-1)[:, None]
        rest = (1 - evidence).clamp_min(0).expand(-1, self.recipe.backgrounds, -1)
        allowed = torch.cat([evidence.expand(-1, self.recipe.parts, -1), rest], 1)
        queries = self.decode(tokens, bias=(allowed + FAINTEST).log().to(tokens.dtype))[-1]
        return F.normalize((queries + self.project(queries)).float(), dim=-1)[:, None]

    def _vote(
        self, components: Float[Tensor, "batch part width"], maps: Float[Tensor, "batch patch part"]
    ) -> tuple[Float[Tensor, "batch class"], Float[Tensor, "batch part class"], Tensor]:
        """The logits are the mean of the parts' own, weighted by how surely each part is there."""
        n_parts = self.recipe.parts
        votes = self.by_class(self.prototype_similarity(components[:, :n_parts])).logsumexp(-1)
        seen = maps[..., :n_parts].amax(1)
        # Only models of format version 1 have a clean class and no scorer. For them, seeing no part
        # is itself a vote for that class.
        has_vote = self.clean.sum() * (self.scorer is None)
        unseen = (1 - maps[..., :n_parts].sum(-1).amax(1, keepdim=True)) * has_vote
        total = seen.sum(1, keepdim=True) + unseen + losses.TINY
        nothing = unseen / total * self.clean / self.recipe.class_temperature
        weights = seen / total
        return (weights[..., None] * votes).sum(1) + nothing, votes, weights
