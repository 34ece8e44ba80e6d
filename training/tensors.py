"""Tensor helpers that never synchronize the host with a GPU, and that a CUDA graph can therefore capture."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor


def upload_array(values: Any, device: torch.device) -> Tensor:
    """Copy host `values` to `device` as float32, asynchronously. A CUDA graph cannot capture this function."""
    tensor = torch.as_tensor(values, dtype=torch.float32)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@cache
def get_constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """Return the (nested) tuple `values` as a read-only float32 tensor on `device`. Only the first call uploads it."""
    return upload_array(values, device)


def sum_by_index(indices: Tensor, values: Tensor, bin_count: int) -> Tensor:
    """Sum `values` (P,) into `bin_count` bins by `indices` (P,). `torch.bincount` would synchronize."""
    replica_count = 64  # separate copies of the bins reduce contention between a GPU's atomic additions
    replicas = torch.arange(len(indices), device=indices.device) % replica_count
    sums = values.new_zeros(replica_count * bin_count).index_add(0, indices + replicas * bin_count, values)
    return sums.view(replica_count, bin_count).sum(0)


def apply_axis_matrices(volume: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Apply a separable linear filter to `volume` (N, C, X, Y, Z).

    Args:
        volume: The input.
        matrices: For each spatial axis, a matrix of shape (output length, input length).

    Returns:
        The filtered volume, channels-last.
    """
    values = volume.movedim(1, -1)
    for axis in (3, 2, 1):
        matrix, shape = matrices[axis - 1].to(values.dtype), values.shape
        rows = values.reshape(shape[:axis].numel(), shape[axis], -1)
        rows = rows[..., 0] @ matrix.T if rows.shape[2] == 1 else matrix.expand(len(rows), -1, -1).bmm(rows)
        values = rows.view(*shape[:axis], len(matrix), *shape[axis + 1 :])
    return values.movedim(-1, 1)


@cache
def _get_resize_matrix(input_length: int, output_length: int, device: torch.device) -> Tensor:
    centers = (torch.arange(output_length, device=device) + 0.5) * (input_length / output_length) - 0.5
    distances = centers.clamp(0, input_length - 1)[:, None] - torch.arange(input_length, device=device)
    return (1 - distances.abs()).clamp_min(0)


def resize_volume(volume: Tensor, scale: float) -> Tensor:
    """Resize `volume` (N, C, X, Y, Z) trilinearly by `scale`, as `F.interpolate` does. 0.5 is average pooling.

    Matrix products keep the channels last and need no atomic additions in the backward pass.
    """
    lengths = volume.shape[2:]
    return apply_axis_matrices(volume, [_get_resize_matrix(n, round(n * scale), volume.device) for n in lengths])


def blur_volume(volume: Tensor, sigma: Tensor | float) -> Tensor:
    """Convolve `volume` (N, C, X, Y, Z) with a Gaussian of `sigma` voxels, renormalized at the border."""
    matrices = []
    for length in volume.shape[2:]:
        positions = torch.arange(length, device=volume.device)
        logits = -0.5 * ((positions[:, None] - positions) / sigma).square()
        matrices.append(logits.masked_fill(logits < -12, -torch.inf).softmax(1))  # denormals are slow on a CPU
    return apply_axis_matrices(volume, matrices)
