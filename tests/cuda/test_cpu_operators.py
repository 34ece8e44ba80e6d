"""The PyTorch operators on the CPU, where they run the arithmetic that the CUDA kernels share."""

import random
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from hsganet.export.gpu_check import operators, reference
from hsganet.export.gpu_check.results import Setup
from hsganet.kernels import KernelError
from hsganet.training import ops

CHECKS = dict(operators.checks(Setup("cpu", (32, 48, 48), Path())))
LAYOUTS = list(operators.LAYOUTS.values())


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", CHECKS)
def test_against_the_literal_algorithm_and_grid_sample(name):
    CHECKS[name]()


@pytest.mark.parametrize("name", [name for name in CHECKS if "FP32, channels last" in name])
def test_without_vector_instructions(name, monkeypatch):
    monkeypatch.setenv("HSG_ISA", "portable")
    CHECKS[name]()


def test_max_relative_is_exact_for_every_k_on_random_shapes():
    choose = random.Random(0)
    for _ in range(60):
        sides = [choose.randint(1, 4), choose.randint(1, 12), choose.randint(1, 48)]
        choose.shuffle(sides)
        x = torch.randn(1, choose.choice([1, 3, 8]), *sides).contiguous(memory_format=choose.choice(LAYOUTS))
        for k in range(1, 10):
            assert torch.equal(ops.max_relative(x, k), reference.roll_loop(x, k)), (x.shape, x.stride(), k)


def test_equal_neighbours_share_out_no_more_gradient_than_there_is():
    x = torch.ones(1, 8, 3, 4, 20, requires_grad=True)
    ops.max_relative(x, 2)[:, 8:].sum().backward()
    assert not x.grad.any()


def test_compose_upsamples_as_interpolate_does():
    coarse, still = torch.randn(1, 3, 3, 4, 5), torch.zeros(1, 3, 6, 8, 10)
    torch.testing.assert_close(ops.compose(coarse, still), 2 * F.interpolate(coarse, scale_factor=2, mode="trilinear"))


def every_result(x, field):
    outputs = [ops.max_relative(x, 2), ops.warp(x, field), ops.warp(x, field, nearest=True), ops.sample(x, field)]
    outputs += [ops.compose(field, field), ops.compose(F.avg_pool3d(field, 2), field)]
    return [*outputs, *torch.autograd.grad(sum(y.square().sum() for y in outputs), (x, field))]


def inputs(layout):
    tensors = torch.randn(2, 32, 4, 6, 20), 2 * torch.randn(2, 3, 4, 6, 20)
    return [x.contiguous(memory_format=layout).requires_grad_() for x in tensors]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_number_of_threads_changes_nothing(layout, monkeypatch):
    tensors, results = inputs(layout), []
    for threads in (1, 5):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append(every_result(*tensors))
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_the_stock_operators_that_stand_in_for_an_unbuilt_library_agree():
    tensors = inputs(torch.contiguous_format)
    with ops.stock_operators(), torch.profiler.profile() as profile:
        stock = every_result(*tensors)
    assert not [event.name for event in profile.events() if event.name.startswith("hsg::")]
    torch.testing.assert_close(stock, every_result(*tensors), atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tracing_sees_the_real_types_and_strides(layout, dtype):
    x, field = (t.detach() for t in inputs(layout))
    x = x.to(dtype)
    joined = ops.max_relative(x, 3)
    assert joined.is_contiguous(memory_format=layout) and ops.warp(x, field).is_contiguous(memory_format=layout)
    for operator, arguments in (
        (torch.ops.hsg.max_relative, (x, 3)),
        (torch.ops.hsg.warp, (x, field)),
        (torch.ops.hsg.max_relative_backward, (x, 3, joined)),
        (torch.ops.hsg.warp_backward, (x, field, 0, x.clone(), [True, True])),
    ):
        torch.library.opcheck(operator.default, arguments, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.max_relative(x, 0), "k is less than 1"),
        (lambda x: ops.max_relative(x[0], 2), "takes"),
        (lambda x: ops.max_relative(x[:, :0], 2), "empty"),
        (lambda x: ops.warp(x, x[:, :2]), "three channels"),
        (lambda x: ops.warp(x, x[:1, :3]), "batch size"),
        (lambda x: ops.compose(x, x[:, :3]), "only FP32 fields"),
        (lambda x: ops.compose(x[:, :3, :2], x[:, :3]), "same multiple"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises((KernelError, RuntimeError), match=message):
        call(torch.zeros(2, 4, 4, 4, 4))
