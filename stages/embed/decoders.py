"""What a decoding process runs. It starts quickly, because nothing here imports PyTorch."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cache.errors import PipelineError
from stages.images.decode import Decoded, Unreadable
from stages.images.encoding import Encoding
from stages.images.keys import is_key_of
from stages.images.working import size_if_ready, working_copy

# How many bytes, whether they are still a JPEG's, the size of their picture, and the photo's.
Written = tuple[int, bool, tuple[int, int], tuple[int, int]]


def decode_photo(path: str, key: str, encoding: Encoding) -> Decoded:
    return _decoded(path, _read_unchanged(path, key), encoding)


def write_photos(
    paths: Sequence[str], keys: Sequence[str], encoding: Encoding, leave_jpegs: bool, out: str
) -> list[Written]:
    """Write the photos' RGB bytes end to end. A pool's one pipe is too slow to carry them."""
    written: list[Written] = []
    Path(out).touch()
    with Path(out).open("r+b") as file:  # Writing over old bytes is quicker than emptying it first.
        for path, key in zip(paths, keys, strict=True):
            data = _read_unchanged(path, key)
            if leave_jpegs and (size := size_if_ready(data, encoding)):
                written.append((file.write(data), True, size, size))
            else:
                decoded = _decoded(path, data, encoding)
                sizes = decoded.image.size, (decoded.width, decoded.height)
                written.append((file.write(decoded.image.tobytes()), False, *sizes))
    return written


def _decoded(path: str, data: bytes, encoding: Encoding) -> Decoded:
    try:
        return working_copy(data, encoding)
    except Unreadable as error:
        raise PipelineError(f"{path} cannot be read: {error}. Remove it.") from error


def _read_unchanged(path: str, key: str) -> bytes:
    with suppress(OSError):
        data = Path(path).read_bytes()
        if is_key_of(key, data):
            return data
    raise PipelineError(
        f"{path} changed or went missing during the run. Run the same command again; a cluster's "
        "workers must see the photos at this path."
    )
