import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from sklearn import metrics as sk

from stages.data.intervals import auroc, proportion
from stages.evaluate.scores import _class_row
from stages.models.metrics import Answers, calibration_error, error_by_chance


@pytest.mark.parametrize("groups", [np.arange(12), np.zeros(12, int)], ids=["apart", "one site"])
def test_twelve_out_of_twelve(groups):
    assert [round(100 * x) for x in proportion(np.ones(12, bool), groups)] == [100, 74, 100]


@given(st.lists(st.booleans(), min_size=1, max_size=60))
def test_without_groups_it_is_clopper_and_pearsons(outcomes):
    expected = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="exact")
    found = proportion(np.array(outcomes), np.arange(len(outcomes)))
    assert found[1:] == pytest.approx(expected, abs=1e-6)


def test_copies_add_nothing():
    outcomes = np.arange(20) < 15
    copied = proportion(outcomes.repeat(30), np.arange(20).repeat(30))
    assert copied == pytest.approx(proportion(outcomes, np.arange(20)))


@pytest.mark.parametrize("spread", [0.0, 1.5])
def test_intervals_cover_the_truth_when_patients_differ(spread):
    rng, groups = np.random.default_rng(0), np.arange(24).repeat(10)
    truth, deviation = groups % 2 == 0, np.hypot(1, spread)
    shares, areas = [], []
    for _ in range(300):
        scores = 2 * truth + spread * rng.normal(size=24)[groups] + rng.normal(size=len(groups))
        shares.append(proportion(scores[truth] > 0.5, groups[truth]))
        areas.append(auroc(scores, truth, groups))
    for found, true in ((shares, norm.cdf(1.5 / deviation)), (areas, norm.cdf(2**0.5 / deviation))):
        _, low, high = np.array(found).T
        assert ((low <= true) & (true <= high)).mean() >= 0.93
        assert (high - low).mean() < 0.5


@given(st.integers(0, 1000))
def test_a_class_has_scikit_learns_figures(seed):
    rng = np.random.default_rng(seed)
    truth, scores = rng.permutation(40) < 12, rng.random(40).round(1)
    given = scores > 0.4
    row = _class_row(Answers(scores[:, None], given[:, None], truth[:, None], np.arange(40)), 0)
    for name, expected in {
        "precision": sk.precision_score(truth, given),
        "recall": sk.recall_score(truth, given),
        "specificity": sk.recall_score(~truth, ~given),
        "f1": sk.f1_score(truth, given),
        "auroc": sk.roc_auc_score(truth, scores),
    }.items():
        assert row[name] == pytest.approx(100 * expected, abs=1e-3)
        assert row[f"{name}_low"] <= row[name] <= row[f"{name}_high"]


def test_a_calibrated_model_seldom_passes_the_error_by_chance_and_a_boastful_one_does():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.5, 1, 150)
    bar = error_by_chance(confidence)
    for shortfall, least, most in ((0, 0.01, 0.1), (0.2, 0.9, 1)):
        draws = (rng.random(150) < confidence - shortfall for _ in range(300))
        assert least <= np.mean([calibration_error(confidence, d) > bar for d in draws]) <= most
