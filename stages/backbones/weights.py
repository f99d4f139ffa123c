"""Name a backbone's weights exactly, and find them again."""

from pathlib import Path

import xxhash

from cache.errors import PipelineError
from cache.format import EXTRAS, Damaged, Manifest
from cache.store import Store
from stages.images.encoding import Encoding


def fingerprint(weights: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(weights)


def full_name(backbone: str) -> str:
    """Add the default weights' tag to a bare architecture."""
    import timm

    if not timm.is_model(backbone):
        raise PipelineError(
            f"timm has no model called {backbone}. `timm.list_pretrained('vit*')` lists some."
        )
    try:
        config = timm.get_pretrained_cfg(backbone)
    except RuntimeError as error:
        raise PipelineError(f"{error} Check --backbone.") from error
    architecture = backbone.partition(".")[0]
    return f"{architecture}.{config.tag}" if config and config.tag else architecture


def hub_weights(backbone: str) -> bytes:
    """Download a timm model's weights, once."""
    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    config = timm.get_pretrained_cfg(backbone)
    if config is None or not config.hf_hub_id:
        raise PipelineError(f"{backbone} has no weights on the hub. Pass a file as --weights.")
    file = (config.hf_hub_id, "model.safetensors")
    path = try_to_load_from_cache(*file)
    if not isinstance(path, str):
        try:
            path = hf_hub_download(*file)
        except Exception as error:  # The hub's client raises its HTTP library's types too.
            raise PipelineError(
                f"Cannot download {config.hf_hub_id} from huggingface.co "
                f"({type(error).__name__}). Check the connection, or pass a file as --weights."
            ) from error
    return Path(path).read_bytes()


def stored_weights(store: Store, encoding: Encoding) -> bytes | None:
    """The cache's copy of weights that came from a local file."""
    name = f"{EXTRAS}/{encoding.weights_file}"
    try:
        weights = store.read(name)
    except FileNotFoundError:
        if (manifest := Manifest.load(store)) and name in manifest.checksums:
            raise Damaged(store, name, "is missing") from None
        return None
    if fingerprint(weights) != encoding.weights:
        raise Damaged(store, name, "fails its checksum")
    return weights


def load_weights(encoding: Encoding, local: bytes | None) -> bytes:
    """Return the very weights that `encoding` names: the local copy if any, or else the hub's."""
    weights = local or hub_weights(encoding.backbone)
    if fingerprint(weights) != encoding.weights:
        raise PipelineError(
            f"These weights of {encoding.backbone} are not those that the features came from. "
            f"Restore the original file as {encoding.weights_file} in the run's folder."
        )
    return weights
