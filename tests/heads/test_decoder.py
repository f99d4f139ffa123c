import pytest
import torch
from torch import nn

from stages.models.heads.comfe import peak_scores
from stages.models.heads.decoder import FoldedLayer, dropout


@pytest.mark.parametrize("extras", [False, True])
def test_folded_attention_equals_the_stock_layer(extras):
    torch.manual_seed(0)
    stock = nn.TransformerDecoderLayer(32, 4, 48, dropout=0, batch_first=True).double()
    for parameter in stock.parameters():
        nn.init.normal_(parameter, std=0.3)
    folded = FoldedLayer(32, 4, 48, dropout=0).double()
    folded.load_state_dict(stock.state_dict())
    queries, patches, positions, bias, direction = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in [(3, 5, 32), (3, 16, 32), (16, 32), (3, 5, 16), (3, 5, 32)]
    )
    if extras:
        inputs = [queries, patches, positions]
        expected = stock(queries, patches + positions, memory_mask=bias.repeat_interleave(4, 0))
        found = folded(queries, patches, positions, bias)
    else:
        inputs = [queries, patches]
        expected, found = stock(queries, patches), folded(queries, patches)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found, [*inputs, *folded.parameters()], direction),
        torch.autograd.grad(expected, [*inputs, *stock.parameters()], direction),
    )


def test_peak_scores_equal_the_maximum_over_patches():
    torch.manual_seed(0)
    maps = torch.rand(70, 64, 5, dtype=torch.float64, requires_grad=True)
    votes = torch.rand(70, 5, 101, dtype=torch.float64, requires_grad=True)
    found, expected = peak_scores(maps, votes), (maps @ votes).amax(1)
    direction = torch.randn_like(found)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(scores, [maps, votes], direction) for scores in (found, expected))
    )


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(333, 301), 0.1)
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.005)
