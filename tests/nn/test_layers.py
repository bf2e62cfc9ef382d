"""Single layers, and their fast paths against torch's stock kernels."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from nas_core.networks import operations as ops
from nas_core.nn.convolutions import build_convolution
from nas_core.nn.layers import DropBlock
from nas_core.nn.norms import BatchNorm


def test_drop_block_drops_whole_squares_and_only_in_training():
    torch.manual_seed(0)
    layer = DropBlock(ops.DropBlock(size=7, keep=0.8))
    ones = torch.ones(2000, 2, 16, 16)
    dropped = layer(ones) == 0
    assert dropped.float().mean().item() == pytest.approx(0.19, abs=0.03)
    eroded = -torch.max_pool2d(-dropped.float(), 7, 1)
    dilated = torch.max_pool2d(F.pad(eroded, (6,) * 4), 7, 1)
    assert torch.equal(dilated.bool(), dropped)
    assert layer(ones).mean().item() == pytest.approx(1, abs=1e-3)
    assert torch.equal(layer.eval()(ones), ones)


@pytest.mark.parametrize("channels", [3, 4, 36])
def test_folded_batch_norm_matches_torch_in_bfloat16(channels):
    x = (3 + torch.randn(64, 16, 16, channels)).bfloat16().permute(0, 3, 1, 2).requires_grad_()
    output_gradient = torch.randn_like(x)
    results = []
    for norm in (BatchNorm(channels), torch.nn.BatchNorm2d(channels, momentum=0.2)):
        y = norm(x)
        assert y.is_contiguous(memory_format=torch.channels_last)
        gradients = torch.autograd.grad(y, [x, norm.weight], output_gradient)
        results.append([y, norm.running_var, *gradients])
    torch.testing.assert_close(*results, atol=0.03, rtol=0.02)


@pytest.mark.parametrize(
    "operation",
    [
        ops.Conv(4, 1, 2),
        *(
            ops.Conv(4, kernel, stride, dilation, groups)
            for kernel, stride, dilation, groups in product((3, 5, 7), (1, 2), (1, 2, 3), (1, 4))
        ),
    ],
)
@given(height=st.integers(1, 12), width=st.integers(1, 12))
def test_fast_convolutions_match_torch(operation, height, width):
    layer = build_convolution(operation, 4).double()
    x = torch.randn(2, 4, height, width).double().requires_grad_()
    geometry = operation.stride, operation.padding, operation.dilation, operation.groups
    results = []
    for y in (layer(x), F.conv2d(x, layer.weight, None, *geometry)):
        results.append([y, *torch.autograd.grad(y.square().sum(), [x, layer.weight])])
    torch.testing.assert_close(*results)
