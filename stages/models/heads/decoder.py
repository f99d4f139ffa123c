"""A transformer decoder layer for few queries and many patches."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F


class FoldedLayer(nn.TransformerDecoderLayer):
    """The stock post-norm layer, with the same weights and function, that never projects patches.

    For each head, q(ZW_k)ᵀ = (qW_kᵀ)Zᵀ and A(ZW_v) = (AZ)W_v. The position embedding splits off in
    the same way, so the patches need no gradient.
    """

    def __init__(self, width: int, n_heads: int, hidden: int, dropout: float) -> None:
        super().__init__(width, n_heads, hidden, dropout, batch_first=True)
        self.n_heads, self.chance = n_heads, dropout

    def forward(  # type: ignore[override]
        self,
        queries: Float[Tensor, "#batch query width"],
        patches: Float[Tensor, "batch patch width"],
        positions: Float[Tensor, "patch width"] | None = None,
        bias: Float[Tensor, "batch query patch"] | None = None,
    ) -> Float[Tensor, "batch query width"]:
        x = self.norm1(queries + self._drop(self._among_queries(queries)))
        x = self.norm2(x + self._drop(self._over_patches(x, patches, positions, bias)))
        return self.norm3(x + self._drop(self.linear2(self._drop(self.linear1(x).relu()))))

    @torch.no_grad()
    def pass_patches_through(self) -> None:
        """Set the weights so that the layer only adds to each query the patches it attends to."""
        nn.init.eye_(self.multihead_attn.in_proj_weight.chunk(3)[2])
        nn.init.eye_(self.multihead_attn.out_proj.weight)
        nn.init.zeros_(self.self_attn.out_proj.weight)
        nn.init.zeros_(self.linear2.weight)

    def _among_queries(self, x: Float[Tensor, "batch query width"]) -> Tensor:
        block = self.self_attn
        projected = F.linear(x, block.in_proj_weight, block.in_proj_bias)
        q, k, v = projected.unflatten(-1, (3, self.n_heads, -1)).permute(2, 0, 3, 1, 4)
        attention = self._drop((q @ k.mT * block.head_dim**-0.5).softmax(-1))
        return block.out_proj((attention @ v).transpose(1, 2).flatten(2))

    def _over_patches(
        self, x: Tensor, patches: Tensor, positions: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        block, n_queries = self.multihead_attn, x.shape[1]
        to_query, to_key, to_value = block.in_proj_weight.chunk(3)
        query_bias, _, value_bias = block.in_proj_bias.chunk(3)  # The softmax cancels the key's.
        to_key, to_value = (w.unflatten(0, (self.n_heads, -1)) for w in (to_key, to_value))

        q = (
            F.linear(x, to_query, query_bias).unflatten(-1, (self.n_heads, -1))
            * block.head_dim**-0.5
        )
        folded = torch.einsum("bqhe,hew->bqhw", q, to_key).flatten(1, 2)
        logits = folded @ patches.mT
        if positions is not None:
            logits = logits + folded @ positions.T
        if bias is not None:
            logits = (logits.unflatten(1, (n_queries, -1)) + bias[:, :, None]).flatten(1, 2)
        attention = self._drop(logits.softmax(-1))
        pooled = attention @ patches
        if positions is not None:
            pooled = pooled + attention @ positions
        values = torch.einsum("bqhw,hew->bqhe", pooled.unflatten(1, (n_queries, -1)), to_value)
        mass = attention.sum(-1).unflatten(1, (n_queries, -1))  # Not 1 after dropout.
        return block.out_proj(
            (values + mass[..., None] * value_bias.view(self.n_heads, -1)).flatten(2)
        )

    def _drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.chance) if self.training and self.chance else x


def dropout(x: Tensor, chance: float) -> Tensor:
    if x.device.type != "cpu":
        return F.dropout(x, chance)
    # A CPU draws random numbers one at a time, so each draw is made to serve four values.
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= round((chance - 0.5) * 2**16)
    return x * kept.to(x.dtype).div_(1 - chance)
