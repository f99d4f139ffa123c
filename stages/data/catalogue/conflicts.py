"""Find one file under two labels."""

from collections import defaultdict
from collections.abc import Sequence

from stages.console import note, some
from stages.data.datasets.model import Labels, Photo


def settled_labels(photos: Sequence[Photo], hashes: Sequence[str], keep: bool) -> list[Labels]:
    """Each photo's labels. Conflicts are reported, and become unlabelled unless `keep` is set."""
    claims: defaultdict[str, dict[Labels, Photo]] = defaultdict(dict)
    for photo, hash in zip(photos, hashes, strict=True):
        if photo.labels is not None:
            claims[hash].setdefault(photo.labels, photo)
    conflicts = {
        hash: " = ".join(f"{photo.path} ({photo.label})" for photo in claim.values())
        for hash, claim in claims.items()
        if len(claim) > 1
    }
    if conflicts:
        outcome = (
            "They are kept as published"
            if keep
            else "They count as unlabelled, and are neither trained on nor scored, until you "
            "remove the wrong copies"
        )
        note(
            f"Label conflict: {len(conflicts):,} photo(s) have the same bytes under different "
            f"labels. {outcome}: {some(conflicts.values(), 20)}"
        )
    return [
        None if hash in conflicts and not keep else photo.labels
        for photo, hash in zip(photos, hashes, strict=True)
    ]
