"""Judge the trials. Each question needs evidence to be answered either way, or else stays open."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from stages.audit import advice
from stages.audit.sample import MIN_PHOTOS
from stages.audit.trials import Trials
from stages.data.giveaways import HALF, TINT, Check

MOST = 0.75
MIN_DRAG = 0.25  # The corners' share of the frame, and so the pull that they may fairly have.
TEXTURE_LIKENESS = 0.6  # It only ever turns `shortcut` into `inconclusive`.

Verdict = Literal["shortcut", "unfaithful", "inconclusive", "sound"]
GRAVEST_FIRST: tuple[Verdict, ...] = ("shortcut", "unfaithful", "inconclusive", "sound")


class Finding(NamedTuple):
    verdict: Verdict
    text: str
    advice: Sequence[str] = ()


def judge(trials: Trials, checks: Sequence[Check]) -> list[Finding]:
    """The gravest finding comes first, and gives the verdict."""
    found = [*_of_model(trials), *_of_data(trials, checks)]
    return sorted(found, key=lambda finding: GRAVEST_FIRST.index(finding.verdict))


def _of_model(t: Trials) -> Iterator[Finding]:
    whole = t.rates["whole"]
    if whole.n_trials < MIN_PHOTOS:
        text = f"{whole.n_trials} photos are too few to judge by. An audit needs {MIN_PHOTOS}."
        yield Finding("inconclusive", text, advice.MORE_PHOTOS)
    elif not whole.beats_chance:
        text = (
            f"The model is right on {whole} of whole photos, too near guessing for edits to show "
            "what it relies on."
        )
        yield Finding("inconclusive", text, advice.BETTER_MODEL)
    else:
        yield _corners(t)
        yield _finding_removed(t) if "object_removed" in t.rates else _surroundings(t)
        if "evidence_area" in t.shares:
            yield from _maps(t)


def _of_data(t: Trials, checks: Sequence[Check]) -> Iterator[Finding]:
    """A file's traits leave traces in all its pixels, so no edit can clear a model of using them.

    A tint may be the content's own. Any other trait convicts a model that reads the corners.
    """
    if not (found := [check for check in checks if check.gives_away]):
        return
    facts = " ".join(map(str, found))
    is_source = any(check.trait != TINT and not check.classes for check in found)
    if is_source and t.rates["corners_kept"].beats_chance and _keeps(t, "corners_kept"):
        text = "The classes differ in where their photos came from, and the model can see that."
        yield Finding("shortcut", f"{text} {facts}", advice.SOURCES)
    else:
        text = "The class can be told without the content, and edits cannot rule that use out."
        yield Finding("inconclusive", f"{text} {facts}", advice.SOURCES)


def _corners(t: Trials) -> Finding:
    test = (
        f"From the corners alone the model is right on {t.rates['corners_kept']} of photos, "
        f"against {t.rates['whole'].value:.0%} from the whole."
    )
    if _needs(t, "corners_kept"):
        return Finding("sound", f"The corners do not give the class away. {test}")
    if not _keeps(t, "corners_kept") or not t.rates["corners_kept"].beats_chance:
        text = f"The corners may give the class away: there are too few photos to tell. {test}"
        return Finding("inconclusive", text, advice.MORE_PHOTOS)
    is_marked = "object_area" in t.shares
    if _is_texture(t) and not is_marked:
        text = (
            "The class shows all over the photo. That is so of a texture, and also of the look of "
            f"one camera, lamp or hospital. Edits cannot tell those apart. {test}"
        )
        return Finding("inconclusive", text, advice.OTHER_SOURCE)
    if _surely_keeps(t, "corners_kept") and not _follows(t, "object"):
        text = f"The model does not need the middle of the photo. {test}"
        return Finding("shortcut", text, advice.SHORTCUT)
    text = f"The corners give much of the class away, and the model may use that. {test}"
    return Finding("inconclusive", text, advice.SHORTCUT)


def _surroundings(t: Trials) -> Finding:
    """Set the marked object, or else all but the corners, against another class's surroundings."""
    region = "object" if "object_area" in t.shares else "centre"
    inside, outside = {
        "object": ("the marked object", "the surroundings"),
        "centre": ("the middle of the photo", "the corners"),
    }[region]
    if f"follows_{region}" not in t.rates:
        text = "The model is right on too few of these photos to rule out a shortcut."
        return Finding("inconclusive", text, advice.MORE_PHOTOS)
    test = _swap_test(t, region, inside, outside)
    if _follows(t, region):
        return Finding("sound", f"In a swap, {inside} outweighs {outside}. {test}")
    # Any piece of a texture has some pull, and a seam may pass for a finding.
    must_win = region == "centre" and (_is_texture(t) or t.seeks_findings)
    if t.exceeds("follows_outside_centre", "follows_centre") if must_win else _drags(t, region):
        text = f"The model relies on {outside}, and not just on {inside}. {test}"
        return Finding("shortcut", text, advice.SHORTCUT)
    text = f"It is not clear that the model relies on {inside}. {test}"
    return Finding("inconclusive", text, (*advice.MORE_PHOTOS, advice.LOOK))


def _finding_removed(t: Trials) -> Finding:
    """With every marked finding painted out, nothing should be left to tell the class."""
    test = (
        "With the marked findings painted out, and like places in clean photos, it is right on "
        f"{t.rates['object_removed']} of photos, against {t.rates['whole'].value:.0%} before."
    )
    if "follows_object" in t.rates:
        test += " " + _swap_test(t, "object", "the finding", "the surroundings")
    # Paint may confuse a model on any photo, so the finding must also carry its class elsewhere.
    if _needs(t, "object_removed") and _follows(t, "object"):
        return Finding("sound", f"The model relies on the marked findings. {test}")
    is_idle = _surely_keeps(t, "corners_kept") or _drags(t, "object")
    if is_idle and _surely_keeps(t, "object_removed"):
        text = f"The model does not need the marked findings. {test}"
        return Finding("shortcut", text, advice.SHORTCUT)
    text = (
        "It is not clear that the model relies on the marked findings. Something else may go with "
        f"the class, or the marks may leave out some of what shows it. {test}"
    )
    return Finding("inconclusive", text, (advice.LOOK, *advice.MORE_PHOTOS))


def _maps(t: Trials) -> Iterator[Finding]:
    if vague := _vagueness(t):
        yield Finding("inconclusive", vague, advice.MAPS)
    at_edge = t.rates.get("evidence_at_edge")
    if at_edge and at_edge.skill >= HALF and at_edge.beats_chance:
        text = (
            f"The evidence lies at the edge of the frame in {at_edge} of photos. That is where "
            "text, rulers and borders are. Without masks, edits cannot tell those from the subject."
        )
        yield Finding("inconclusive", text, advice.SHORTCUT)
    if _drags(t, "evidence"):
        test = _swap_test(t, "evidence", "the evidence", "the rest")
        text = f"The maps do not show all that the model relies on. {test}"
        yield Finding("unfaithful", text, advice.MAPS)
    elif (found := _against_random(t)).verdict == "unfaithful" or not vague:
        yield found


def _vagueness(t: Trials) -> str | None:
    """Why the maps single nothing out, if they do not. Passing a test then says nothing."""
    area, on_object = t.shares["evidence_area"], t.rates.get("evidence_on_object")
    if area >= MOST:
        return f"The evidence covers {area:.0%} of the frame, so the maps single nothing out."
    if on_object and on_object.value < HALF:
        return (
            f"The maps do not single out what is marked. They lie mostly on it in {on_object} of "
            f"photos. They cover {area:.0%} of the frame, and the marks "
            f"{t.shares['object_area']:.0%}."
        )
    if t.shares["evidence_overlap"] >= MOST and not (on_object and on_object.value >= MOST):
        return (
            f"The maps of different photos overlap by {t.shares['evidence_overlap']:.0%}, so they "
            "do not show what sets one photo apart."
        )
    return None


def _against_random(t: Trials) -> Finding:
    r = t.rates
    test = (
        f"Accuracy is {r['evidence_removed']} without the evidence and {r['evidence_kept']} with "
        f"nothing else. For a random region of the same area it is {r['random_removed'].value:.0%} "
        f"and {r['random_kept'].value:.0%}."
    )
    is_needed = t.exceeds("random_removed", "evidence_removed")
    is_enough = t.exceeds("evidence_kept", "random_kept") and _follows(t, "evidence")
    if is_needed or is_enough:
        return Finding("sound", f"The maps show what the model relies on. {test}")
    if _surely_keeps(t, "evidence_removed") and _needs(t, "evidence_kept"):
        text = f"The model does without the evidence, and fails with that alone. {test}"
        return Finding("unfaithful", text, advice.MAPS)
    text = f"The evidence is not shown to matter more than any other region. {test}"
    return Finding("inconclusive", text, (*advice.MORE_PHOTOS, advice.MASKS))


def _swap_test(t: Trials, region: str, inside: str, outside: str) -> str:
    return (
        f"With {outside} taken from a photo of another class, the answer follows {inside} in "
        f"{t.rates[f'follows_{region}']} of photos, and {outside} in "
        f"{t.rates[f'follows_outside_{region}']}."
    )


def _keeps(t: Trials, edit: str) -> bool:
    """Whether the edit leaves half of the model's skill."""
    return t.rates[edit].skill >= HALF * t.rates["whole"].skill


def _surely_keeps(t: Trials, edit: str) -> bool:
    return t.rates[edit].skill_interval[0] >= HALF * t.rates["whole"].skill


def _needs(t: Trials, edit: str) -> bool:
    """Whether the model needs what the edit takes away."""
    return t.exceeds("whole", edit) and not _keeps(t, edit)


def _follows(t: Trials, region: str) -> bool:
    """Whether the region wins swaps by more than luck, and by more than two to one."""
    inside, outside = f"follows_{region}", f"follows_outside_{region}"
    return (
        inside in t.rates
        and t.exceeds(inside, outside)
        and t.rates[outside].hits < HALF * t.rates[inside].hits
    )


def _drags(t: Trials, region: str) -> bool:
    """Whether what is outside the region surely decides many swaps."""
    outside = t.rates.get(f"follows_outside_{region}")
    return outside is not None and outside.interval[0] >= MIN_DRAG and not _follows(t, region)


def _is_texture(t: Trials) -> bool:
    return t.shares["likeness"] >= TEXTURE_LIKENESS
