"""ComFe tied to the pixels: components with fixed roles, which read only where the evidence is."""

from collections.abc import Callable, Container
from typing import Any, NamedTuple, cast

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from stages.data.features import Features, Tokens, Views
from stages.models import losses
from stages.models.grounding import WITHOUT_PRIOR, check_grounds, clean_ids, ground
from stages.models.heads import register
from stages.models.heads.base import HeadOutput, Shape, full_precision
from stages.models.heads.decoder import FoldedLayer
from stages.models.heads.grounded_recipe import GROUNDED, PATCH_TERMS, GroundedComFeRecipe, to_suit
from stages.models.heads.patches import PatchScorer, PatchScores
from stages.models.heads.prototypes import Components, PrototypeHead
from stages.models.heads.sample import PatchSample
from stages.models.losses import Terms
from stages.models.priors import Priors, peak_region
from stages.models.tasks import Targets, Task

QUERY_SCALE = 0.3
PROTOTYPE_SCALE = 0.2  # Only their direction counts, and short ones turn faster.
FAINTEST = 1e-6
# How the scorer is optimised. Its rate is against the rest's. Labels that come several to a photo
# each have many more examples than a rare finding has, and need less restraint.
FOR_FINDINGS, FOR_LABELS = {"rate": 2.0, "weight_decay": 2.0}, {"rate": 5.0, "weight_decay": 0.3}
OFF_SUBJECT = 3.0  # The most logits that a patch loses for lying off the photo's subject.
SMOOTHING = 0.7  # In a heatmap, the weight of a patch's neighbourhood against its own.
VOTE_SHARE = 0.5  # Of the parts' logits, where they join the patches'.
VOTE_NOISE = 0.8  # Its length, against a part's unit vector.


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

    TERMS = (*GROUNDED.loss_weights, *PATCH_TERMS, "consistency", "cluster", "contrast")
    PAIRED_TERMS = ("consistency",)
    recipe: GroundedComFeRecipe
    shares_first_dropout = True

    def __init__(self, recipe: GroundedComFeRecipe, shape: Shape, task: Task) -> None:
        n_prototypes = shape.n_classes * recipe.prototypes_per_class
        super().__init__(recipe, shape, task, recipe.parts + recipe.backgrounds, n_prototypes)
        self.priors = Priors(shape.width, recipe.parts, shape.grid, recipe)
        is_relative = recipe.clean or recipe.evidence not in ("masks", "labels", "gate")
        self.scorer = (
            PatchScorer(shape.width, shape.n_classes, is_relative)
            if recipe.scores_patches
            else None
        )
        self.has_exact_heatmaps = recipe.scores_patches and recipe.evidence != "gate"
        # A finding is a few patches, which say little of what kind of photo they are in.
        self.is_described_by_cls = recipe.scores_patches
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
        return to_suit(ground(recipe, features, device), features, given)

    def prepare(self, features: Features) -> None:
        recipe = self.recipe
        check_grounds(recipe, features)
        if recipe.clean_class is not None:
            self.clean[features.classes.index(recipe.clean_class)] = True
        if recipe.evidence not in WITHOUT_PRIOR or recipe.parts > 1:
            self.priors.fit(features)
        if recipe.clean:  # The class token knows a finding's size and setting.
            self.priors.focus.fill_(1)
        elif recipe.evidence in WITHOUT_PRIOR and recipe.parts == 1:
            self.priors.focus.zero_()
        if self.scorer:
            self.scorer.fit(
                features,
                clean_ids(features, recipe.clean_class) if recipe.clean else features.ids("train"),
            )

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
        seen, n_parts = self._look(views.tokens, views.constants), self.n_parts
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
            alone = self.task.combine(scores.pooled(), torch.zeros_like(targets), self.clean)
            terms["patch"] = lambda: errors(alone, targets, 0).mean()
            terms["sparsity"] = lambda: losses.sparsity(self._any_finding(scores), scores.prior)
        return terms

    def heatmaps(
        self, tokens: Tokens, output: HeadOutput, labels: Int[Tensor, "batch label"]
    ) -> Float[Tensor, "batch label patch"]:
        """Each patch's own score for the label, from the photo's lowest to its highest."""
        if self.scorer:
            logits, within = self._support(self._score(tokens)), torch.ones_like(output.evidence)
        else:
            similarity = self.prototype_similarity(F.normalize(tokens, dim=-1))
            logits, within = self.by_class(similarity).logsumexp(-1).mT, output.evidence
            logits = logits - logits.mean(1, keepdim=True)
        chosen = logits.gather(1, labels[..., None].expand(-1, -1, logits.shape[2]))
        low, high = chosen.amin(-1, keepdim=True), chosen.amax(-1, keepdim=True)
        return within[:, None] * ((chosen - low) / (high - low).clamp_min(1e-6)) ** 2

    def constants(self) -> Callable[[Tokens], Tensor] | None:
        return self.scorer.distance if self.scorer else None

    def evidence_rule(self) -> str | None:
        return self.priors.rule()

    def parameter_groups(self) -> list[dict[str, Any]]:
        own = list(self.scorer.parameters()) if self.scorer else []
        groups = super().parameter_groups()
        for group in groups:
            group["params"] = [p for p in group["params"] if not any(p is q for q in own)]
        settings = FOR_LABELS if self.recipe.evidence == "labels" else FOR_FINDINGS
        return [*groups, {"params": own, **settings}]

    def _look(self, tokens: Tokens, distances: Tensor | None = None) -> _Seen:
        if not self.scorer:
            prior = self.priors(tokens)
            components = self._components(tokens, prior)
            with full_precision(components):
                maps = self.patch_similarity(tokens, components)[:, 0].softmax(1).mT
                logits, votes, weights = self._vote(self._shaken(components[:, 0]), maps.detach())
            return _Seen(logits, maps, votes, weights, components, prior, None)
        scores = self._score(tokens, distances)
        if self.recipe.clean or self.recipe.evidence in (*WITHOUT_PRIOR, "subject"):
            evidence = self._peaks(scores).detach()
        else:
            evidence = self.priors.logit(tokens).sigmoid()
        prior = self.priors.share_out(tokens, evidence)
        components = self._components(tokens, prior, scores.sample)
        rest = (1 - evidence[..., None]).expand(
            -1, -1, self.recipe.backgrounds
        ) / self.recipe.backgrounds
        maps = torch.cat([prior, rest], -1)
        with full_precision(components):
            logits, votes, weights = self._vote(components[:, 0], maps)
            logits = self.task.combine(scores.pooled(), VOTE_SHARE * logits, self.clean)
        return _Seen(logits, maps, votes, weights, components, prior, scores)

    def _score(self, tokens: Tokens, distances: Tensor | None = None) -> PatchScores:
        assert self.scorer is not None
        if self.recipe.evidence in WITHOUT_PRIOR:
            prior = torch.zeros_like(tokens[..., 0], dtype=torch.float32)
        else:
            prior = F.logsigmoid(self.priors.logit(tokens))
        if self.recipe.evidence == "subject":
            prior = prior.clamp_min(-OFF_SUBJECT)
        return self.scorer(
            tokens, prior, distances, from_sample=self.training and self.recipe.clean
        )

    def _support(self, scores: PatchScores) -> Float[Tensor, "batch class patch"]:
        """Without clean photos, only what sets a class apart from the others counts."""
        logits = scores.logits
        if not self.recipe.clean and self.shape.n_classes > 1:
            logits = logits - logits.mean(1, keepdim=True) + scores.prior[:, None]
        return logits + SMOOTHING * self.shape.grid.blur(logits, 3)

    def _any_finding(self, scores: PatchScores) -> Float[Tensor, "batch patch"]:
        return scores.logits.masked_fill(self.clean[:, None], -1e4).logsumexp(1)

    def _peaks(self, scores: PatchScores) -> Float[Tensor, "batch patch"]:
        """The region around the best class's peak, and those of any other labels that are given."""
        pooled = scores.pooled().masked_fill(self.clean, -1e4)
        best = self.task.targets(pooled.argmax(1, keepdim=True), pooled.shape[1])
        chosen = best.maximum(self.task.choose(self.task.activate(pooled)).float())
        return (peak_region(self._support(scores)) * chosen[..., None]).amax(1)

    def _components(
        self,
        tokens: Tokens,
        prior: Float[Tensor, "batch patch part"],
        sample: PatchSample | None = None,
    ) -> Components:
        evidence = prior.sum(-1)[:, None]
        rest = (1 - evidence).clamp_min(0).expand(-1, self.recipe.backgrounds, -1)
        allowed = torch.cat([evidence.expand(-1, self.recipe.parts, -1), rest], 1)
        if sample:
            tokens, allowed = sample.tokens, sample.total(allowed)
        queries = self.decode(tokens, bias=(allowed + FAINTEST).log().to(tokens.dtype))[-1]
        return F.normalize((queries + self.project(queries)).float(), dim=-1)[:, None]

    def _shaken(self, parts: Float[Tensor, "batch part width"]) -> Tensor:
        """In training, an image's parts all move at random, so that no vote hangs on a detail."""
        if not self.training:
            return parts
        noise = torch.randn_like(parts[:, :1]) * VOTE_NOISE / parts.shape[2] ** 0.5
        return F.normalize(parts + noise, dim=-1)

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
