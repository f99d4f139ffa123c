"""Rules fitted to masks, on made-up tokens."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stages.backbones import gate
from stages.images.geometry import Grid
from stages.models import evidence_rules
from stages.models.evidence_rules import fit_shares, folds_of

GRID = Grid(8, 8)


def findings(n_photos):
    """Each photo's finding shares a little with the others, and has a strong look of its own."""
    shares = (torch.arange(64) < 6).float().expand(n_photos, -1)
    looks = 0.8 * torch.randn(n_photos, 1, 96)
    looks[..., 0] = 3
    return torch.randn(n_photos, 64, 96) + shares[..., None] * looks, shares


def overlap(rule, tokens, shares, peak_share=0.0):
    found = gate.evidence_logit(tokens, GRID, rule[0], None, rule[1], peak_share) > 0
    marked = shares > 0
    return (found & marked).sum() / (found | marked).sum()


def test_a_threshold_from_held_out_photos_finds_more_of_new_findings():
    torch.manual_seed(0)
    gains, new = [], findings(100)
    for _ in range(5):
        marked = findings(10)
        held_out, own = (fit_shares(*marked, f) for f in (folds_of(10), torch.zeros(10)))
        gains.append(overlap(held_out, *new) - overlap(own, *new))
    assert min(gains) > 0 and sum(gains) / 5 > 0.05


def test_a_share_of_the_peak_follows_photos_that_score_high_or_low_all_over():
    torch.manual_seed(0)
    shares, tokens = findings(110)[1], torch.randn(110, 64, 2)
    tokens[..., 0] = 0.3 * tokens[..., 0] + 4 * shares + 1.5 * torch.randn(110, 1)
    fixed, following = (
        overlap(fit_shares(tokens[:10], shares[:10], folds_of(10), s), tokens[10:], shares[10:], s)
        for s in (0.0, 0.3)
    )
    assert following > fixed + 0.1


@pytest.mark.parametrize("peak_share", [None, 0.0, 0.3])
def test_a_gate_passes_what_its_rule_finds(peak_share):
    torch.manual_seed(0)
    share = None if peak_share is None else torch.tensor(peak_share)
    tokens, rule = torch.randn(3, 64, 8), (*torch.randn(2, 8), torch.tensor(-1.0), share)
    found = gate.evidence_logit(tokens, GRID, *rule) > 0
    assert 0 < found.float().mean() < 1
    assert gate.Gate(gate.pack(*rule), GRID)(tokens).equal(found)


@pytest.mark.parametrize("other", [0.0, 1.0, torch.nan])
def test_a_second_mask_that_is_empty_full_or_unknown_spoils_nothing(other):
    torch.manual_seed(0)
    tokens, shares = findings(2)
    shares = torch.stack([shares[0], torch.full((64,), other)])
    tokens[..., 0] = 12 * shares.nan_to_num() + torch.randn(2, 64)
    assert overlap(fit_shares(tokens, shares, folds_of(2)), tokens[:1], shares[:1]) > 0.8


@given(st.lists(st.booleans(), min_size=1, max_size=30).filter(any), st.integers(0, 100))
def test_no_threshold_overlaps_more_than_the_best(marks, seed):
    marked = torch.tensor(marks)
    scores = torch.randperm(len(marks), generator=torch.Generator().manual_seed(seed)).float()

    def overlap_at(threshold):
        return ((scores >= threshold) & marked).sum() / ((scores >= threshold) | marked).sum()

    best = evidence_rules._best_threshold(scores, marked.float())
    assert overlap_at(best) == max(map(overlap_at, scores))
