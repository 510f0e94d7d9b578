import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional

from mrifeat.encoder.kernels import convolve


@given(st.integers(1, 5), st.integers(1, 6), st.integers(1, 3), st.integers(1, 2))
@example(1, 2, 1, 1)
@example(5, 3, 3, 1)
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
