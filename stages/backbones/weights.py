"""Name a backbone's weights exactly, and find them again."""

from pathlib import Path

import xxhash

from cache.errors import PipelineError
from cache.format import EXTRAS, Damaged, Manifest
from cache.store import Store
from stages.images.encoding import Encoding

HUB = "hf-hub:"


def fingerprint(weights: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(weights)


def hub_weights(backbone: str) -> bytes:
    import timm

    config = None if backbone.startswith(HUB) else timm.get_pretrained_cfg(backbone)
    repository = backbone.removeprefix(HUB) if config is None else config.hf_hub_id
    if not repository or "/" not in repository:
        raise PipelineError(f"{backbone} has no weights on the hub. Pass a file as --weights.")
    cure = "pass a .safetensors file as --weights"
    return download(repository, "model.safetensors", cure).read_bytes()


def download(repository: str, file: str, cure: str) -> Path:
    """Fetch a file of OWNER/NAME or OWNER/NAME@REVISION once. After that, no network is needed."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    name, _, revision = repository.partition("@")
    try:
        cached = try_to_load_from_cache(name, file, revision=revision or None)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(name, file, revision=revision or None))
    except Exception as error:  # The hub's client raises its HTTP library's types too.
        raise PipelineError(
            f"Cannot download {file} of {repository} from huggingface.co ({type(error).__name__}). "
            f"Check the name and the connection, run `hf auth login` for a gated model, or {cure}."
        ) from error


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
