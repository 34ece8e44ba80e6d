import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.special import erf, softmax

from hsganet.training.blocks import SGA, MultiHeadAttention, SeparableAttention
from hsganet.training.convolution import Conv, _InSlabs


def test_separable_attention_equals_its_equations():
    torch.manual_seed(0)
    block, tokens = SeparableAttention(8).double(), torch.randn(2, 11, 8, dtype=torch.float64)
    w = {name: value.detach().numpy() for name, value in block.named_parameters()}
    for h, found in zip(tokens.numpy(), block(tokens).detach().numpy(), strict=True):
        scores = softmax([w["w_i.weight"][0] @ token / np.sqrt(8) for token in h])
        context = sum(c * (w["w_k.weight"] @ token + w["w_k.bias"]) for c, token in zip(scores, h, strict=True))
        spread = [context * np.maximum(w["w_v.weight"] @ token + w["w_v.bias"], 0) for token in h]
        np.testing.assert_allclose(found, [w["w_o.weight"] @ x + w["w_o.bias"] for x in spread], atol=1e-12)


def test_multi_head_attention_equals_pytorchs():
    torch.manual_seed(0)
    ours, theirs, x = MultiHeadAttention(8), torch.nn.MultiheadAttention(8, 4, batch_first=True), torch.randn(2, 7, 8)
    theirs.in_proj_weight, theirs.in_proj_bias, theirs.out_proj = ours.w_qkv.weight, ours.w_qkv.bias, ours.w_o
    torch.testing.assert_close(ours(x), theirs(x, x, x)[0])


def test_sga_equals_algorithm_1_and_equations_2_and_3():
    torch.manual_seed(0)
    block, x, k = SGA(4, k=3).eval(), torch.randn(1, 4, 7, 6, 2), 3

    def layer(module, values):
        weight = module[0].weight.detach().numpy()[:, :, 0, 0, 0]
        return np.einsum("oc,cxyz->oxyz", weight, values) / np.sqrt(1 + module[1].eps)

    def gelu(v):
        return v * (1 + erf(v / np.sqrt(2))) / 2

    (grapher, ffn), values = block, x[0].numpy()
    inner = layer(grapher.w_in, values)
    relative = np.zeros_like(inner)
    for axis in (1, 2, 3):
        for shift in range(0, inner.shape[axis], k):
            relative = np.maximum(inner - np.roll(inner, shift, axis), relative)
    y = layer(grapher.w_out, gelu(layer(grapher.mrconv.conv, np.concatenate([inner, relative])))) + values
    np.testing.assert_allclose(block(x)[0].detach(), layer(ffn.w_2, gelu(layer(ffn.w_1, y))) + y, atol=1e-5)


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("shape", [(1, 5, 6, 4, 7), (1, 5, 7, 4, 3), (2, 5, 2, 3, 4)])
def test_the_training_shortcuts_equal_a_plain_convolution(kernel, shape):
    torch.manual_seed(0)
    conv, x = Conv(5, 3, kernel), torch.randn(shape, requires_grad=True)
    found, expected = conv(x), F.conv3d(x, conv.weight, conv.bias, padding=kernel // 2)
    torch.testing.assert_close(found, expected)
    seed = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, [x, *conv.parameters()], seed) for y in (found, expected)))


@pytest.mark.parametrize("options", [{}, {"groups": 32}, {"kernel": 4, "stride": 2}])
@pytest.mark.parametrize("shape", [(2, 32, 2, 2, 3), (1, 32, 2, 4, 6), (2, 32, 4, 2, 4), (1, 32, 4, 4, 4)])
def test_mixed_precision_has_the_gradients_of_fp32_on_thin_volumes(options, shape):
    torch.manual_seed(0)
    conv, x = Conv(32, 32, **options), torch.randn(shape).contiguous(memory_format=torch.channels_last_3d)
    gradients = []
    for mixed in (True, False):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            gradients += torch.autograd.grad(conv(x).float().square().sum(), conv.weight)
    assert (gradients[0] - gradients[1]).abs().max() < 0.03 * gradients[1].abs().max()


@pytest.mark.parametrize("depth", [3, 8, 19])
def test_convolving_in_slabs_equals_convolving_at_once(depth):
    torch.manual_seed(0)
    conv, x = Conv(4, 3), torch.randn(1, 4, depth, 5, 6, requires_grad=True)
    found, expected = _InSlabs.apply(x, conv.weight, conv.bias), F.conv3d(x, conv.weight, conv.bias, padding=1)
    torch.testing.assert_close(found, expected)
    seed = torch.randn_like(expected)
    gradients = (torch.autograd.grad(y, [x, *conv.parameters()], seed) for y in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
