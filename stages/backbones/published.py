"""What timm and huggingface.co know about a backbone's name."""

import json
from dataclasses import dataclass, field
from typing import Any

from cache.errors import PipelineError
from stages.backbones.weights import HUB, download


@dataclass(frozen=True)
class Published:
    """A backbone as its publisher describes it."""

    name: str  # In full: hf-hub:OWNER/NAME, or timm's name with the weights' tag.
    mean: list[float] | None
    std: list[float] | None
    architecture: str | None = None  # Where the name does not give it.
    arguments: dict[str, Any] = field(default_factory=dict)


def look_up(backbone: str) -> Published:
    repository = backbone.replace("hf_hub:", HUB, 1)  # timm takes both spellings.
    return _from_hub(repository) if repository.startswith(HUB) else _from_timm(backbone)


def _from_timm(backbone: str) -> Published:
    import timm

    if "/" in backbone or not timm.is_model(backbone):
        raise PipelineError(
            f"timm has no model called {backbone}. `timm.list_pretrained('vit*')` lists some, "
            f"and a repository on the hub is named as {HUB}OWNER/NAME."
        )
    try:
        config = timm.get_pretrained_cfg(backbone)
    except RuntimeError as error:
        raise PipelineError(f"{error} Check --backbone.") from error
    architecture = backbone.partition(".")[0]
    if config is None:
        return Published(architecture, None, None)
    name = f"{architecture}.{config.tag}" if config.tag else architecture
    return Published(name, list(config.mean), list(config.std))


def _from_hub(backbone: str) -> Published:
    import timm

    cure = "name timm's architecture as --backbone and pass a .safetensors file as --weights"
    path = download(backbone.removeprefix(HUB), "config.json", cure)
    try:
        config = json.loads(path.read_bytes())
        inputs = config.get("pretrained_cfg", config)  # Older repositories have one flat record.
        architecture, arguments = config["architecture"], dict(config.get("model_args") or {})
        mean, std = inputs.get("mean"), inputs.get("std")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise PipelineError(
            f"{backbone} is not a timm model: its config.json names no architecture. Choose "
            f"another repository, or {cure}."
        ) from error
    if not timm.is_model(str(architecture)):
        raise PipelineError(
            f"{backbone} is a {architecture}, which timm {timm.__version__} lacks. Upgrade timm."
        )
    return Published(backbone, mean, std, architecture, arguments)
