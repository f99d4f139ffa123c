import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cache.quantisers import QUANTISERS, fp16, int4, int8

shapes = st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 8).map(lambda n: 2 * n))
tokens = arrays("float32", shapes, elements=st.floats(-1000, 1000, width=32)).map(torch.from_numpy)
each = pytest.mark.parametrize("quantiser", QUANTISERS.values(), ids=QUANTISERS)


def restored(quantiser, values):
    return quantiser.decode(quantiser.encode(values), torch.float32)


@each
@given(tokens)
def test_finite_tokens_stay_finite_and_keep_their_shape(quantiser, values):
    result = restored(quantiser, values)
    assert result.shape == values.shape
    assert result.isfinite().all()


@each
@given(tokens)
def test_a_view_does_not_depend_on_its_batch(quantiser, values):
    together, alone = quantiser.encode(values), quantiser.encode(values[-1:])
    assert all(torch.equal(together[name][-1:], alone[name]) for name in together)


@each
@given(tokens, st.sampled_from([torch.float16, torch.bfloat16, torch.float32]))
def test_neither_direction_changes_its_input(quantiser, values, dtype):
    original = values.clone()
    stored = quantiser.encode(values)
    copies = {name: array.clone() for name, array in stored.items()}
    assert quantiser.decode(stored, dtype).dtype == dtype
    assert torch.equal(values, original)
    assert all(torch.equal(stored[name], copies[name]) for name in stored)


@each
@given(tokens, st.sampled_from([torch.nan, torch.inf, -torch.inf, 1e30]))
def test_a_value_that_cannot_be_stored_shows_in_the_stored_floats(quantiser, values, bad):
    values = values.clone()
    values[0, 0, 0] = bad
    floats = [array for array in quantiser.encode(values).values() if array.is_floating_point()]
    assert not all(array.isfinite().all() for array in floats)


@given(tokens)
def test_int8_is_within_half_a_step(values):
    step = (values.abs().amax(-1, keepdim=True) / 127).clamp_min(int8.SMALLEST_SCALE)
    assert ((restored(int8, values) - values).abs() <= 0.501 * step).all()


@given(tokens)
def test_fp16_keeps_eleven_bits(values):
    torch.testing.assert_close(restored(fp16, values), values, rtol=2**-11, atol=2**-24)


@given(st.integers(0, 1000), st.floats(0.01, 100))
def test_int4_loses_a_ninth_of_each_channels_spread_whatever_its_offset(seed, scale):
    generator = torch.Generator().manual_seed(seed)
    spread = scale * torch.randn(32, generator=generator).exp()
    values = spread * (torch.randn(1, 256, 32, generator=generator) + torch.linspace(-20, 20, 32))
    assert ((restored(int4, values) - values) / spread).square().mean().sqrt() < 1 / 9
