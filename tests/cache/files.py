"""Look at, and damage, the files that commands leave."""

import os
from pathlib import Path

import torch

from cache.format import CHECKED
from cache.reader import Cache
from cache.store import LOCK


def snapshot(folder):
    """Every file's bytes, but for the lock and the record of when files were checked."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in files
        if path.name not in (LOCK, CHECKED)
    }


def tokens_by_path(location, view="eval", split=None):
    cache = Cache(location)
    tokens = {}
    for ids in map(cache.ids, [split] if split else cache.manifest.counts):
        decoded = cache.quantiser.decode(cache.read(view, ids), torch.float32)
        tokens.update(zip(cache.images["path"].take(ids).to_pylist(), decoded, strict=True))
    return tokens


def column(location, name):
    images = Cache(location).images
    return dict(zip(images["path"].to_pylist(), images[name].to_pylist(), strict=True))


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip(path, at=None):
    """Flip one bit, by default in the middle, and put the modified time back."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
