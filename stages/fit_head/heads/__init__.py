"""The heads. A new one is a file here, a line in this table, and a recipe."""

from stages.fit_head.heads.base import IN_EVIDENCE, Head, Reading, Shape
from stages.fit_head.heads.comfe import ComFe
from stages.fit_head.heads.grounded import Grounded
from stages.fit_head.heads.linear import Linear
from stages.fit_head.heads.pdiscoformer import PDiscoFormer
from stages.fit_head.recipes import Recipe

__all__ = ["IN_EVIDENCE", "Head", "Reading", "Shape", "build_head"]

NETWORKS: dict[str, type[Head]] = {
    "grounded": Grounded,
    "comfe": ComFe,
    "pdiscoformer": PDiscoFormer,
    "linear": Linear,
}


def build_head(recipe: Recipe, shape: Shape) -> Head:
    return NETWORKS[recipe.network](recipe, shape)
