"""The operators keep to the caller's stream, and a CUDA graph can capture them."""

from functools import partial

import torch

from hsganet.export.gpu_check import reference
from hsganet.export.gpu_check.operators import assert_near
from hsganet.export.gpu_check.results import Checks, Setup
from hsganet.training import ops


def checks(setup: Setup) -> Checks:
    yield "captured on a side stream, and replayed on new values", partial(_replay, setup)


def _replay(setup: Setup) -> None:
    """A launch on any other stream would either break the capture or be missing from the replay."""
    setup.require_gpu()
    torch.manual_seed(0)
    values, field = torch.randn(1, 16, 19, 6, 20), torch.randn(1, 3, 19, 6, 20)
    x, d = (torch.zeros_like(t, device=setup.device) for t in (values, field))
    ops.warp(ops.max_relative(x, 2), d)  # loads the kernels, which is best done outside a capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = ops.warp(ops.max_relative(x, 2), d)
    x.copy_(values)
    d.copy_(field)
    graph.replay()
    assert_near(found, reference.warp(reference.roll_loop(values, 2), field), "the replay")
