"""From the settings of `embed` to what they fix: a cache's encoding and its name."""

import re
from pathlib import Path

from cache.errors import PipelineError
from stages.backbones.weights import fingerprint, full_name, hub_weights
from stages.data.datasets import Dataset
from stages.embed.config import EmbedConfig
from stages.images.encoding import Encoding


def choose_encoding(config: EmbedConfig, dataset: Dataset) -> tuple[Encoding, bytes]:
    """Also return the backbone's weights."""
    backbone = full_name(config.backbone)
    weights = _read_weights(config.weights) if config.weights else hub_weights(backbone)
    framing = config.framing or dataset.framing
    return Encoding(
        backbone, fingerprint(weights), config.view_size, framing, dataset.banner
    ), weights


def cache_name(config: EmbedConfig, dataset: Dataset, encoding: Encoding) -> str:
    words = [dataset.name, encoding.backbone, f"{encoding.size}px", config.storage]
    if config.weights:
        words.append(encoding.weights[:8])
    if encoding.framing != dataset.framing:
        words.append(encoding.framing)
    return re.sub(r"[^\w.-]", "_", "-".join(words))


def _read_weights(file: str) -> bytes:
    try:
        return Path(file).expanduser().read_bytes()
    except OSError as error:
        raise PipelineError(
            f"Cannot read --weights {file}: {error.strerror}. Name a .safetensors file."
        ) from error
