"""From the settings of `embed` to what they fix: a cache's encoding and its name."""

import math
import re
from dataclasses import replace
from pathlib import Path

from cache.errors import PipelineError
from cache.format import checksum, to_json
from stages.backbones.arguments import RESERVED, parse_arguments
from stages.backbones.backbone import check_size, nearest_multiple
from stages.backbones.build import build, has_class_token, patch_side, refuse_unused
from stages.backbones.published import Published, look_up
from stages.backbones.tiles import tile_size
from stages.backbones.weights import fingerprint, hub_weights
from stages.console import note
from stages.data.datasets import Dataset
from stages.embed.config import EmbedConfig
from stages.embed.hiding import ignored_region, with_gate
from stages.images.encoding import Encoding

LARGEST_UNTILED, TILE = 518, 224  # The default tiles a view with a longer side than the first.
# Fields of an encoding that a cache's name spells out, or that the data set's name stands for.
_NAMED = ("backbone", "weights", "size", "framing", "tile", "banner", "preprocessing")


def choose_encoding(config: EmbedConfig, dataset: Dataset) -> tuple[Encoding, bytes]:
    """Also return the backbone's weights."""
    published = look_up(config.backbone)
    arguments = {k: v for k, v in published.arguments.items() if not RESERVED.fullmatch(k)}
    arguments |= parse_arguments(config.backbone_args or "")
    mean, std = _normalisation(config, published)
    weights = _read_weights(config.weights) if config.weights else hub_weights(published.name)
    size = config.view_size
    encoding = Encoding(
        published.name,
        fingerprint(weights),
        size,
        config.framing or dataset.framing,
        dataset.banner,
        tile=TILE * (max(size) > LARGEST_UNTILED) if config.tile is None else config.tile,
        arguments=dict(sorted(arguments.items())) or None,
        mean=mean,
        std=std,
        architecture=published.architecture,
        ignore=ignored_region(config.ignore, size) if config.ignore else None,
    )
    encoding = _fitted_to_model(encoding, weights, round_tile=config.tile is None)
    return with_gate(encoding, config.within) if config.within else encoding, weights


def cache_name(config: EmbedConfig, dataset: Dataset, encoding: Encoding) -> str:
    words = [dataset.name, encoding.backbone, f"{encoding.size}px", config.storage]
    if config.weights:
        words.append(encoding.weights[:8])
    if encoding.framing != dataset.framing:
        words.append(encoding.framing)
    if encoding.tile:
        words.append(f"tile{encoding.tile}")
    if rest := {key: value for key, value in encoding.to_json().items() if key not in _NAMED}:
        words.append(checksum(to_json(rest))[:8])
    return re.sub(r"[^\w.-]", "_", "-".join(words))


def _fitted_to_model(encoding: Encoding, weights: bytes, round_tile: bool) -> Encoding:
    """Settle what only the model can tell, and refuse a misfit before any photo is read."""
    model, unused = build(encoding, weights, tile_size(encoding))
    refuse_unused(encoding.backbone, unused)
    patch, tile = patch_side(model), encoding.tile
    if tile and round_tile:
        tile = nearest_multiple(tile, patch)
    encoding = replace(
        encoding,
        tile=tile if tile < max(encoding.size) else 0,
        attention_pool=getattr(model, "attn_pool", None) is not None and not has_class_token(model),
        token_norm=not hasattr(model, "patch_embed"),
    )
    check_size(encoding, patch)
    return encoding


def _normalisation(
    config: EmbedConfig, published: Published
) -> tuple[list[float], list[float]] | tuple[None, None]:
    """The mean and deviation to record: none, where timm has them under the backbone's name."""
    if config.mean is not None and config.std is not None:
        mean, std = _channels("--mean", config.mean), _channels("--std", config.std)
    elif config.mean is not None or config.std is not None:
        raise PipelineError("--mean and --std go together. Pass both.")
    elif not published.mean or not published.std:
        raise PipelineError(
            f"{published.name} does not say how to normalise its input. Pass --mean and --std, "
            "from the model's card."
        )
    else:
        mean, std = published.mean, published.std
        if config.weights:
            _disclose_normalisation(config, published)
    is_timms = not published.architecture and (mean, std) == (published.mean, published.std)
    return (None, None) if is_timms else (mean, std)


def _disclose_normalisation(config: EmbedConfig, published: Published) -> None:
    """A weights file does not say how its input was normalised, and neither does a bare name."""
    values = f"mean {published.mean} and std {published.std}"
    if not published.architecture and "." not in config.backbone:
        raise PipelineError(
            f"--weights does not say how to normalise photos. Pass --mean and --std from the "
            f"model's card, or --backbone {published.name} for its {values}."
        )
    note(f"Normalising as {published.name} does, with {values}. --mean and --std change that.")


def _channels(flag: str, text: str) -> list[float]:
    least = 1e-3 if flag == "--std" else 0
    try:
        values = [float(value) for value in text.strip("[]() ").split(",")]
    except ValueError:
        values = [math.nan]
    if len(values) not in (1, 3) or not all(least <= value <= 1 for value in values):
        raise PipelineError(
            f"{flag} must be three numbers from {least} to 1, for red, green and blue, or one for "
            f"all three, not {text!r}."
        )
    return values if len(values) == 3 else values * 3


def _read_weights(file: str) -> bytes:
    try:
        return Path(file).expanduser().read_bytes()
    except OSError as error:
        raise PipelineError(
            f"Cannot read --weights {file}: {error.strerror}. Name a .safetensors file."
        ) from error
