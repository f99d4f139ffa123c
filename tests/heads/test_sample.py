import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from stages.data.features import Views
from stages.models.heads.sample import PatchSample
from tests.heads.build import build


@given(st.integers(1, 700), st.integers(0, 2**16))
@example(256, 0)
def test_each_patch_has_one_stand_in_of_about_its_own_rank(n_patches, seed):
    torch.manual_seed(seed)
    ranks = torch.stack([torch.randperm(n_patches) for _ in range(3)])
    sample = PatchSample(ranks[..., None], -ranks.float())
    read = sample.tokens[..., 0]
    stand_ins = sample.spread(read[:, None])[:, 0]
    assert (stand_ins - ranks).abs().max() < 8
    assert (stand_ins == ranks)[ranks < max(32, n_patches // 4)].all()
    values = torch.randint(100, (3, 2, n_patches))
    is_stood_for = (stand_ins[..., None] == read[:, None]).long()
    assert torch.equal(sample.total(values), values @ is_stood_for)


def test_a_sum_over_stand_ins_is_right_on_average():
    torch.manual_seed(0)
    priority, values = torch.randn(256), torch.randn(256).exp()
    sample = PatchSample(values[:, None].expand(4000, -1, -1), priority.expand(4000, -1))
    sums = sample.spread(sample.tokens.mT).sum(2)
    assert sums.std() > 0.05 * values.sum()
    assert sums.mean().item() == pytest.approx(values.sum().item(), rel=0.01)


@pytest.mark.parametrize(
    ("evidence", "is_training", "n_read"),
    [("patches", True, 88), ("patches", False, 256), ("labels", True, 256), ("texture", True, 256)],
)
def test_only_training_against_clean_photos_reads_a_sample(evidence, is_training, n_read):
    head, read = build(("comfe", evidence), 3, (16, 16), 8).train(is_training), []
    head.scorer.hidden.register_forward_pre_hook(lambda _, given: read.append(given[0].shape[1]))
    head.layers[0].register_forward_pre_hook(lambda _, given: read.append(given[1].shape[1]))
    tokens = torch.randn(2, 256, 8)
    head.losses(Views(tokens, tokens[:, 0], torch.eye(2, 3).repeat(2, 1, 1)), torch.eye(2, 3))
    assert read == [n_read, n_read]
