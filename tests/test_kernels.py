import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from mrifeat.kernels import convolve, max_pool


@given(st.integers(1, 9), st.integers(1, 9))
def test_pooling_without_gradients_is_the_same(height, width):
    features = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    assert torch.equal(max_pool(features), functional.max_pool2d(features, 3, 2, 1))


@given(st.integers(1, 5), st.integers(1, 6), st.integers(1, 3), st.integers(1, 2))
def test_a_narrow_convolution_and_its_gradients_are_the_same(batch, height, columns, stride):
    # Small whole numbers are exact in bfloat16.
    generator, shapes = torch.Generator().manual_seed(0), [(batch, 4, height, columns * stride), (6, 4, 3, 3), (6,)]
    inputs = [torch.randint(-1, 2, shape, generator=generator) for shape in shapes]
    results = []
    for function, dtype in ((convolve, torch.bfloat16), (functional.conv2d, torch.float32)):
        leaves = [tensor.to(dtype).requires_grad_() for tensor in inputs]
        output = function(*leaves, (stride, stride), (1, 1))
        results.append([output, *torch.autograd.grad(output, leaves, output.detach().sign())])
    torch.testing.assert_close(*results, rtol=0, atol=0, check_dtype=False)
