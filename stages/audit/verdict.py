"""Say in plain words what an audit's figures mean, and keep it with the run."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

from cache.atomic import write_atomically
from stages.models.folder import AUDIT

MIN_PHOTOS, MIN_SKILL = 12, 15  # With less, no edit can show anything.
MIN_DRAG = 25  # Of swapped photos, that take the class of what is outside the region.
MIN_ODDS = 0.5  # Of those photos, to the ones that keep their class.
CORNERS_SUFFICE = 0.7  # Their skill alone, as a share of the whole photo's.
ALL_OBJECT_LIKENESS = 60
MOST_OF_FRAME = 75
MIN_GAP = 10  # In points of accuracy, between the evidence and a random region.
ADVICE = "Look for a background or a mark that goes with the labels."

Verdict = Literal["shortcut", "unfaithful", "inconclusive", "sound"]
GRAVEST_FIRST: tuple[Verdict, ...] = ("shortcut", "unfaithful", "inconclusive", "sound")
Figures = dict[str, float]


class Finding(NamedTuple):
    verdict: Verdict
    text: str


@dataclass(frozen=True)
class Audit:
    verdict: Verdict
    findings: list[str]
    figures: Figures  # Percentages.
    n_photos: int
    checksum: str  # The model's.

    @classmethod
    def of(cls, figures: Figures, n_photos: int, checksum: str) -> Self:
        found = sorted(_findings(figures, n_photos), key=lambda f: GRAVEST_FIRST.index(f.verdict))
        return cls(found[0].verdict, [f.text for f in found], figures, n_photos, checksum)

    def save(self, run: Path) -> None:
        write_atomically(run / AUDIT, json.dumps(asdict(self), indent=1).encode() + b"\n")


def _findings(f: Figures, n_photos: int) -> list[Finding]:
    if n_photos < MIN_PHOTOS:
        text = f"{n_photos} photos are too few to judge by. An audit needs {MIN_PHOTOS}."
        return [Finding("inconclusive", text)]
    if f["whole_skill"] < MIN_SKILL:
        text = (
            f"The model is right on {f['whole']:.0f}% of whole photos, too near guessing for edits "
            "to show what it relies on."
        )
        return [Finding("inconclusive", text)]
    reliance = _by_object(f) if "follows_object" in f else _by_corners(f)
    return [reliance, _faithfulness(f)] if "evidence_area" in f else [reliance]


def _by_object(f: Figures) -> Finding:
    """Where the data set marks its objects, they settle what the model relies on."""
    test = (
        "With the marked object set in the surroundings of another class, the answer follows the "
        f"object in {f['follows_object']:.0f}% of photos and the surroundings in "
        f"{f['follows_outside_object']:.0f}%."
    )
    if _is_dragged(f, "object"):
        return Finding(
            "shortcut", f"The model relies on what is around the object. {test} {ADVICE}"
        )
    return Finding("sound", f"The model relies on the object. {test}")


def _by_corners(f: Figures) -> Finding:
    """Without marked objects: a mark there overrules the rest, and a background suffices there."""
    is_texture = f["likeness"] >= ALL_OBJECT_LIKENESS  # Any piece of one has some pull.
    if _is_dragged(f, "centre", odds=1 if is_texture else MIN_ODDS):
        return Finding(
            "shortcut",
            "The model relies on the frame's corners. With only those taken from a photo of "
            f"another class, {f['follows_outside_centre']:.0f}% of answers change to that class. "
            + ADVICE,
        )
    test = (
        f"From the frame's corners alone it is right on {f['corners_kept']:.0f}% of photos, "
        f"against {f['whole']:.0f}% from the whole."
    )
    if f["corners_kept_skill"] < CORNERS_SUFFICE * f["whole_skill"]:
        if "follows_centre" not in f:
            text = "The model is right on too few of these photos to rule out a shortcut."
            return Finding("inconclusive", text)
        return Finding("sound", f"The corners do not give the class away. {test}")
    if is_texture:
        why = "That is to be expected: these photos look alike from edge to edge, as textures do."
        return Finding("sound", f"The model finds the class all over the photo. {test} {why}")
    return Finding("shortcut", f"The model does not need the middle of the photo. {test} {ADVICE}")


def _faithfulness(f: Figures) -> Finding:
    if _is_dragged(f, "evidence"):
        return Finding(
            "unfaithful",
            "The maps do not show all that the model relies on. With all but the evidence taken "
            f"from a photo of another class, {f['follows_outside_evidence']:.0f}% of answers "
            f"change to that class, and {f['follows_evidence']:.0f}% stay.",
        )
    if f["evidence_area"] >= MOST_OF_FRAME:
        text = f"The evidence is {f['evidence_area']:.0f}% of the frame: no place is singled out."
        return Finding("sound", text)
    test = (
        f"Accuracy is {f['evidence_removed']:.0f}% without the evidence and "
        f"{f['evidence_kept']:.0f}% with nothing else; for a random region of the same area, "
        f"{f['random_removed']:.0f}% and {f['random_kept']:.0f}%."
    )
    gap = max(f["random_removed"] - f["evidence_removed"], f["evidence_kept"] - f["random_kept"])
    if gap >= MIN_GAP:
        return Finding("sound", f"The maps show what the model relies on. {test}")
    if f["evidence_kept"] >= f["whole"] - MIN_GAP:
        return Finding("sound", f"The evidence is enough, but so are other regions. {test}")
    return Finding("unfaithful", f"The evidence matters no more than any other region. {test}")


def _is_dragged(f: Figures, region: str, odds: float = MIN_ODDS) -> bool:
    """Whether the outside of a region decides often, both outright and beside the region."""
    outside = f.get(f"follows_outside_{region}", 0)
    return outside >= MIN_DRAG and outside >= odds * f[f"follows_{region}"]
