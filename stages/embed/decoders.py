"""What a decoding process runs. It starts quickly, because nothing here imports PyTorch."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cache.errors import PipelineError
from stages.images.decode import Decoded, Unreadable
from stages.images.encoding import Encoding
from stages.images.keys import is_key_of
from stages.images.working import working_copy

Sizes = tuple[tuple[int, int], tuple[int, int]]  # Of the decoded pixels, and of the photo.


def give_way() -> None:
    """Decoders fill every core, and must not keep the thread that feeds the device off one."""
    if sys.platform != "win32":
        os.nice(5)


def decode_photo(path: Path, key: str, encoding: Encoding) -> Decoded:
    try:
        return working_copy(_read_unchanged(path, key), encoding)
    except Unreadable as error:
        raise PipelineError(f"{path} cannot be read: {error}. Remove it.") from error


def decode_to_file(
    paths: Sequence[Path], keys: Sequence[str], encoding: Encoding, out: Path
) -> list[Sizes]:
    """Write the photos' RGB bytes end to end. A pool's one pipe is too slow to carry them."""
    sizes = []
    out.touch()
    with out.open("r+b") as file:  # Writing over old bytes is quicker than emptying it first.
        for path, key in zip(paths, keys, strict=True):
            decoded = decode_photo(path, key, encoding)
            file.write(decoded.image.tobytes())
            sizes.append((decoded.image.size, (decoded.width, decoded.height)))
    return sizes


def _read_unchanged(path: Path, key: str) -> bytes:
    with suppress(OSError):
        data = path.read_bytes()
        if is_key_of(key, data):
            return data
    raise PipelineError(
        f"{path} changed or went missing during the run. Run the same command again; a cluster's "
        "workers must see the photos at this path."
    )
