"""Median times in milliseconds."""

import statistics
import time
from collections.abc import Callable

import torch

from hsganet.export.gpu_check.results import Setup


def wall_ms(work: Callable[[], object], setup: Setup) -> float:
    """From the call until the device has finished, once warm. A rehearsal on the CPU runs it once."""
    warm_up, runs = (3, 15) if setup.on_gpu else (0, 1)
    times = []
    for _ in range(warm_up + runs):
        start = time.perf_counter()
        work()
        if setup.on_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[warm_up:])


def kernel_ms(work: Callable[[], object], setup: Setup) -> float:
    """Replayed from a CUDA graph, since Python takes as long to call a kernel as the kernel takes to run."""
    if not setup.on_gpu:
        return wall_ms(work, setup)
    work()
    graph, repeats = torch.cuda.CUDAGraph(), 40
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            work()
    return wall_ms(graph.replay, setup) / repeats
