"""The key under which a cache holds a photo's tokens."""

import xxhash

CONTENT_DIGITS = 16  # A key's first digits depend on the file's bytes alone.


def content_hash(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def is_key_of(key: str, data: bytes) -> bool:
    return key[:CONTENT_DIGITS] == content_hash(data)[:CONTENT_DIGITS]


def key_of(hash: str, decoding: str) -> str:
    """Add any special decoding to the key, so that two readings of a photo never share tokens."""
    if not decoding:
        return hash
    return hash[:CONTENT_DIGITS] + xxhash.xxh3_64_hexdigest(f"{hash} {decoding}".encode())
