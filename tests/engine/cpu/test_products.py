import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nolan_vllm.cpu.kernels.decode import exp
from nolan_vllm.cpu.kernels.products import multiply, pack


def sample(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float16])
@given(st.integers(0, 200), st.integers(1, 70), st.integers(1, 150))
def test_a_product_on_16_bit_weights_equals_float32s(kind, rows, inputs, outputs):
    weight, x, bias = sample(outputs, inputs).to(kind).float(), sample(rows, 2 * inputs)[:, ::2], sample(outputs)
    expected = torch.nn.functional.linear(x, weight, bias)
    torch.testing.assert_close(multiply(pack(weight), x, bias), expected, atol=3e-5, rtol=1e-5)


def test_a_weight_that_needs_32_bits_keeps_them():
    assert pack(sample(8, 8)) is None


def test_8_bits_move_each_weight_by_at_most_half_a_step():
    weight = sample(70, 40) * torch.arange(70)[:, None]
    error = (multiply(pack(weight, in_8_bits=True), torch.eye(40), None).T - weight).abs().amax(1)
    assert error.any() and (error <= weight.abs().amax(1) / 254 * 1.001).all()


def test_exp_is_right_to_the_last_bits():
    x = np.linspace(-87, 88, 5001, dtype=np.float32)
    found = numba.njit(lambda values: [exp(value) for value in values])(x)
    np.testing.assert_allclose(found, np.exp(x.astype(float)), rtol=3e-7)
