"""Name a backbone's weights exactly, and find them again."""

import xxhash

from cache.errors import PipelineError
from cache.format import EXTRAS, Damaged, Manifest
from cache.store import Store
from stages.backbones.hub import hub_weights
from stages.images.encoding import Encoding


def fingerprint(weights: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(weights)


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
