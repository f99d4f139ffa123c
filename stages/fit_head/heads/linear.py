"""The yardstick: a linear layer on the class token and the mean patch token."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from stages.fit_head.corpus import Views
from stages.fit_head.heads.base import Head, Reading, Shape, Terms, full_precision
from stages.fit_head.recipes import Recipe


class Linear(Head):
    """Its one part is the whole image."""

    explains = False

    def __init__(self, recipe: Recipe, shape: Shape) -> None:
        super().__init__(recipe, shape)
        self.classifier = nn.Linear(2 * shape.width, shape.n_classes)
        for parameter in self.classifier.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, tokens: Float[Tensor, "batch patch width"], cls: Float[Tensor, "batch width"]
    ) -> Reading:
        with full_precision(tokens):
            features = torch.cat([cls, tokens.mean(1).float()], -1)
            logits = self.classifier(features)
        whole = torch.ones_like(tokens[..., :1], dtype=torch.float32)
        votes = logits.softmax(-1)[:, None]
        return Reading(logits, whole, whole[..., 0], votes, whole[:, 0], cls[:, None])

    def terms(self, views: Views, labels: Int[Tensor, " batch"]) -> Terms:
        logits = self(views.tokens, views.cls).logits
        return {"classification": lambda: F.cross_entropy(logits, labels)}
