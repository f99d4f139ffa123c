"""Each head's recipes: its shape, its loss terms and how it is optimised. See docs/methods.md."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Recipe:
    head: str
    name: str
    network: str  # Which module computes it.
    weights: dict[str, float]  # Of each loss term.
    epochs: int  # Raised, unless the user sets it, until the run has `least_steps`.
    least_steps: int = 300
    batch_size: int = 64
    learning_rate: float = 5e-4
    schedule: str = "comfe"  # Or "cosine", or "halving".
    weight_decay: float = 0.05
    clip: float = 0.01
    holdout: float = 0.15  # The share of training images that calibrate the model...
    fold_in: float = 0.5  # ...and how far through the run they join the others.
    parts: int = 5

    # ComFe
    backgrounds: int = 0  # Components with the fixed role of background.
    layers: int = 2
    attention_heads: int = 8
    hidden: int = 2048
    dropout: float = 0.1
    prototypes_per_class: int = 3
    patch_temperature: float = 0.1
    class_temperature: float = 0.02
    label_smoothing: float = 0.1
    background_class: bool = True

    # PDiscoFormer
    gumbel: bool = True
    layer_norm: bool = True

    @property
    def needs_priors(self) -> bool:
        return self.network == "grounded" or any(term in self.weights for term in _PRIOR_TERMS)

    def rate(self, progress: float) -> float:
        """The learning rate when this share of the steps is done."""
        if self.schedule == "halving":
            return self.learning_rate / 2 ** int(progress * 7)
        warm, settled = (0.2, 0.8) if self.schedule == "comfe" else (0.1, 1.0)
        if progress < warm:
            return self.learning_rate * (0.1 + 0.9 * progress / warm)
        fallen = min(1, (progress - warm) / (settled - warm))
        return self.learning_rate * (0.01 + 0.99 * (1 + math.cos(math.pi * fallen)) / 2)


_PRIOR_TERMS = ("evidence", "part_prior")
_COMFE_TERMS = ("cluster", "discriminative", "component", "contrast", "consistency")
_PDISCO_TERMS = ("classification", "presence", "orthogonality", "equivariance")

_GROUNDED = Recipe(
    head="comfe",
    name="grounded",
    network="grounded",
    weights={
        "classification": 1.0,
        "role": 0.5,
        "distillation": 10.0,
        "evidence": 2.0,
        "part_prior": 2.0,
    },
    epochs=10,
    least_steps=250,
    learning_rate=1.5e-3,
    schedule="cosine",
    clip=1.0,
    parts=8,
    backgrounds=1,
    layers=1,
    attention_heads=4,
    hidden=384,
    class_temperature=0.1,
    background_class=False,
)
_COMFE = Recipe("comfe", "paper", "comfe", dict.fromkeys(_COMFE_TERMS, 1.0), epochs=50)
_PDISCOFORMER = Recipe(
    head="pdiscoformer",
    name="paper",
    network="pdiscoformer",
    weights=dict.fromkeys(_PDISCO_TERMS, 1.0)
    | {"total_variation": 1.0, "background_presence": 2.0, "entropy": 1.0},
    epochs=28,
    batch_size=32,
    learning_rate=1.414e-2,
    schedule="halving",
    weight_decay=0.0,
    clip=2.0,
    parts=8,
    dropout=0.3,
    label_smoothing=0.0,
)
_PDISCO_GROUNDED = replace(
    _PDISCOFORMER,
    name="grounded",
    weights=_PDISCOFORMER.weights | dict.fromkeys(_PRIOR_TERMS, 2.0),
    epochs=12,
    learning_rate=2e-2,
    schedule="cosine",
    weight_decay=0.1,
    label_smoothing=0.1,
)
_PDISCONET = replace(
    _PDISCOFORMER,
    name="pdisconet",
    weights=dict.fromkeys(_PDISCO_TERMS, 1.0) | {"concentration": 1000.0},
    gumbel=False,
    layer_norm=False,
)
_LINEAR = Recipe(
    head="linear",
    name="probe",
    network="linear",
    weights={"classification": 1.0},
    epochs=10,
    learning_rate=3e-3,
    schedule="cosine",
    clip=10.0,
    parts=1,
)

# A head's first recipe is its default.
RECIPES = {
    (recipe.head, recipe.name): recipe
    for recipe in (_GROUNDED, _COMFE, _PDISCO_GROUNDED, _PDISCOFORMER, _PDISCONET, _LINEAR)
}

# The loss terms that each network offers, and the settings that mean something to it.
TERMS = {
    "grounded": (*_GROUNDED.weights, "consistency", "cluster", "contrast"),
    "comfe": (*_COMFE_TERMS, "prototype_contrast"),
    "pdiscoformer": (*_PDISCOFORMER.weights, *_PRIOR_TERMS, "concentration"),
    "linear": ("classification",),
}
_ANY = ("head", "epochs", "batch_size", "learning_rate", "holdout")
_DECODER = ("parts", "dropout", "layers", "hidden", "patch_temperature")
_PROTOTYPES = ("prototypes_per_class", "class_temperature", "label_smoothing")
TUNABLE = {
    "grounded": (*_ANY, *_DECODER, *_PROTOTYPES, "backgrounds"),
    "comfe": (*_ANY, *_DECODER, *_PROTOTYPES, "background_class"),
    "pdiscoformer": (*_ANY, "parts", "dropout", "label_smoothing"),
    "linear": _ANY,
}
