"""From figures to a verdict."""

import numpy as np
import pytest

from stages.audit import advice
from stages.audit.trials import Trials
from stages.audit.verdict import judge
from stages.data.giveaways import Check
from stages.data.rates import Rate

SHARES = {"likeness": 36, "evidence_area": 30, "evidence_overlap": 30}
CLEAN = {
    **{"whole": 90, "corners_kept": 30, "follows_centre": 95, "follows_outside_centre": 0},
    **{"evidence_kept": 86, "evidence_removed": 27, "random_kept": 59, "random_removed": 80},
    **{"follows_evidence": 90, "follows_outside_evidence": 1},
    **SHARES,
}
MARKED = {
    **{"follows_centre": None, "follows_outside_centre": None, "object_area": 20},
    **{"follows_object": 95, "follows_outside_object": 1, "evidence_on_object": 90},
}
FINDINGS = MARKED | {"object_removed": 30}
LOST = {"follows_object": 3, "follows_outside_object": 90}
IDLE = {"evidence_kept": 40, "evidence_removed": 85}
TEXTURE = {"corners_kept": 88, "likeness": 90}
CASES = {
    "sound": {"clean": {}, "marked objects": MARKED, "marked findings": FINDINGS},
    "shortcut": {
        "a telling background": {"corners_kept": 88},
        "a mark": {"follows_centre": 2, "follows_outside_centre": 95},
        "surroundings": MARKED | {"follows_object": 40, "follows_outside_object": 55},
        "idle findings": FINDINGS | LOST | {"object_removed": 88},
    },
    "unfaithful": {
        "context": {"follows_evidence": 10, "follows_outside_evidence": 60},
        "idle maps": IDLE,
        "idle maps of most of the frame": IDLE | {"evidence_area": 78},
        "idle maps that miss what is marked": IDLE | MARKED | {"evidence_on_object": 0},
    },
    "inconclusive": {
        "guessing": {"whole": 28},
        "a texture": TEXTURE,
        "maps of the whole frame": {"evidence_area": 100},
        "the same map for every photo": {"evidence_overlap": 94},
        "maps far wider than the findings": FINDINGS | {"evidence_on_object": 30},
        "maps no better than random": {"random_kept": 85, "random_removed": 28},
        "telling corners beside a marked object": MARKED | {"corners_kept": 88},
        "findings that count only in their own photo": FINDINGS | LOST,
        "evidence on an information bar": {"evidence_at_edge": 95},
        "no swaps": {"follows_centre": None, "follows_outside_centre": None},
    },
}


def findings(changes, checks=(), n_photos=200):
    """Percentages, of four classes. Each outcome's hits are the first photos."""
    figures = {name: value / 100 for name, value in (CLEAN | changes).items() if value is not None}
    shares = {name: figures.pop(name) for name in (*SHARES, "object_area") if name in figures}
    outcomes = {name: np.arange(n_photos) < share * n_photos for name, share in figures.items()}
    rates = {name: Rate.of(hits, 0.25) for name, hits in outcomes.items()}
    return judge(Trials(rates, outcomes, shares, "object_removed" in rates), checks)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [pytest.param(c, v, id=name) for v, cases in CASES.items() for name, c in cases.items()],
)
def test_verdicts_and_that_all_but_sound_say_what_to_do(changes, verdict):
    gravest = findings(changes)[0]
    assert gravest.verdict == verdict
    assert bool(gravest.advice) == (verdict != "sound")
    assert verdict != "shortcut" or advice.MASKS in gravest.advice


def test_the_same_figures_from_few_photos_are_not_sound():
    figures = {"corners_kept": 55}
    assert [findings(figures, n_photos=n)[0].verdict for n in (200, 12)] == [
        "sound",
        "inconclusive",
    ]


@pytest.mark.parametrize(
    ("trait", "changes", "verdict"),
    [
        ("camera", TEXTURE, "shortcut"),
        ("tint", TEXTURE, "inconclusive"),
        ("size", {}, "inconclusive"),
    ],
)
def test_a_class_that_the_files_give_away_is_never_sound(trait, changes, verdict):
    assert findings(changes, [Check(trait, Rate(99, 100, 0.25), True, [])])[0].verdict == verdict
