"""The key under which a cache holds a photo's tokens."""

import xxhash

CONTENT_DIGITS = 16  # A key's first digits depend on the file's bytes alone.


def content_hash(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def is_key_of(key: str, data: bytes) -> bool:
    return key[:CONTENT_DIGITS] == content_hash(data)[:CONTENT_DIGITS]
