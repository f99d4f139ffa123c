"""The yardstick: a linear layer on the class token and the mean patch token."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from stages.data.features import Tokens, Views
from stages.models.heads import register
from stages.models.heads.base import Head, HeadOutput, Shape, full_precision
from stages.models.losses import Terms
from stages.models.recipe import Recipe
from stages.models.tasks import Targets, Task

PROBE = Recipe(
    head="linear", name="probe", loss_weights={"classification": 1.0}, learning_rate=3e-3, clip=10.0
)


@register(PROBE)
class Linear(Head):
    """Its one part is the whole image."""

    TERMS = ("classification",)
    explains = repays_bf16 = False

    def __init__(self, recipe: Recipe, shape: Shape, task: Task) -> None:
        super().__init__(recipe, shape, task)
        self.classifier = nn.Linear(2 * shape.width, shape.n_classes)
        for parameter in self.classifier.parameters():
            nn.init.zeros_(parameter)

    def forward(self, tokens: Tokens, cls: Float[Tensor, "batch width"]) -> HeadOutput:
        with full_precision(tokens):
            features = torch.cat([cls, tokens.mean(1).float()], -1)
            logits = self.classifier(features)
        whole = torch.ones_like(tokens[..., :1], dtype=torch.float32)
        votes = self.task.activate(logits)[:, None]
        return HeadOutput(logits, whole, whole[..., 0], votes, whole[:, 0], cls[:, None])

    def terms(self, views: Views, targets: Targets) -> Terms:
        logits = self(views.tokens, views.cls).logits
        return {"classification": lambda: self.task.loss(logits, targets).mean()}
