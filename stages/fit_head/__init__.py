"""Stage two: train a head from the cache, without the backbone or the photos."""
