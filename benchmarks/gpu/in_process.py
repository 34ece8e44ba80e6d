"""Registrations from host arrays in one process: their times beside FireANTs', and their kernel-level profile."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import torch

from benchmarks.gpu import fireants_peer
from benchmarks.gpu.validation import compute_dice, read_pairs
from hsganet.kernels import Volume
from hsganet.runtime import Registrar, Registration
from hsganet.runtime.images import load_label_volume, load_volume

_GPU_REPEATS = 9


def _register_to_host(registrar: Registrar, moving: Volume, fixed: Volume) -> Registration:
    """A registration whose field and warped image are both in host memory."""
    result = registrar.register(moving, fixed)
    np.asarray(result.field.data), np.asarray(result.warped.dataobj)
    return result


def _time_call(call: Callable[[], Any], device: str) -> tuple[Any, float]:
    """The result of `call`, and the milliseconds until `device` has finished its work."""
    start = time.perf_counter()
    result = call()
    if device != "cpu":
        torch.cuda.synchronize(device)
    return result, 1e3 * (time.perf_counter() - start)


def time_registrations(data: Path, device: str) -> dict[str, Any]:
    """For each pair, the median time over repeated calls, the last call's stage times, and Dice."""
    registrar, pairs = Registrar(backend="pytorch", device=device), {}
    for pair in read_pairs(data):
        call = partial(_register_to_host, registrar, load_volume(pair.moving.image), load_volume(pair.fixed.image))
        times = []
        for _ in range(1 if device == "cpu" else _GPU_REPEATS):
            result, milliseconds = _time_call(call, device)
            times.append(milliseconds)
        dice = compute_dice(data, pair, np.asarray(result.warp_labels(pair.moving.labels).dataobj))
        pairs[pair.name] = {"ms": median(times), "dice": dice, "timings": result.timings}
    return _summarize_pairs(pairs)


def time_fireants(data: Path, device: str) -> dict[str, Any]:
    """FireANTs' time and Dice for each pair. Its clock stops before any result is warped or downloaded."""
    pairs = {}
    for pair in read_pairs(data):
        volumes = load_volume(pair.moving.image), load_volume(pair.fixed.image)
        grid, milliseconds = _time_call(partial(fireants_peer.register_with_fireants, *volumes, device), device)
        dice = compute_dice(data, pair, fireants_peer.warp_labels(load_label_volume(pair.moving.labels), grid))
        pairs[pair.name] = {"ms": milliseconds, "dice": dice}
    return _summarize_pairs(pairs) | {"fused_operators": fireants_peer.has_fused_operators()}


def _summarize_pairs(pairs: dict[str, dict[str, Any]]) -> dict[str, Any]:
    times, scores = ([pair[key] for pair in pairs.values()] for key in ("ms", "dice"))
    return {"median_ms": median(times), "mean_dice": mean(scores), "pairs": pairs}


def profile_kernels(data: Path, device: str) -> dict[str, Any]:
    """Every kernel and copy of one warm registration, or on a CPU every PyTorch operator, with its total time."""
    registrar, pair = Registrar(backend="pytorch", device=device), read_pairs(data)[0]
    call = partial(_register_to_host, registrar, load_volume(pair.moving.image), load_volume(pair.fixed.image))
    for _ in range(0 if device == "cpu" else 3):
        call()
    activity = torch.profiler.ProfilerActivity.CPU if device == "cpu" else torch.profiler.ProfilerActivity.CUDA
    with torch.profiler.profile(activities=[activity]) as profiler:
        call()
    attribute = "self_cpu_time_total" if device == "cpu" else "self_device_time_total"
    kernels = [
        {"name": event.key[:160], "calls": event.count, "microseconds": microseconds}
        for event in profiler.key_averages()
        if (microseconds := getattr(event, attribute))
    ]
    kernels.sort(key=lambda kernel: -kernel["microseconds"])
    return {"total_ms": sum(kernel["microseconds"] for kernel in kernels) / 1e3, "kernels": kernels}
