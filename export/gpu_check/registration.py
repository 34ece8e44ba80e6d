"""Everything around the network, on the GPU against the CPU: the window, the affine, resampling and the measures."""

from collections.abc import Callable
from dataclasses import astuple
from functools import partial

import numpy as np
from numpy.testing import assert_allclose

from hsganet import kernels
from hsganet.export.gpu_check.results import Checks, Figure, Setup, expect
from hsganet.kernels import CPU, Device, Volume
from hsganet.runtime.phantom import Shape, phantom_affine, phantom_pair

_SHAPE = (41, 48, 55)
_GRID = (32, 48, 48)
#: The moving head is turned by 8 degrees and shifted.
_POSE = np.array([[0.99, -0.139, 0, 6], [0.139, 0.99, 0, -9], [0, 0, 1, 4], [0, 0, 0, 1]])


def scans(shape: Shape) -> tuple[Volume, Volume, Volume]:
    """A moving scan, a fixed one, and the moving labels. They differ in type and memory order, as files do."""
    pair = phantom_pair(shape)
    grid = phantom_affine(shape)
    moving = Volume((pair.moving * 1000).astype(np.int16, order="F"), _POSE @ grid)
    return moving, Volume(pair.fixed, grid), Volume(pair.moving_labels, moving.affine)


def checks(setup: Setup) -> Checks:
    for name, check in (("the affine search", _search), ("prepare and finish", _steps), ("fields", _fields)):
        yield name, partial(_on_gpu, check, setup)


def _on_gpu(check: Callable[[Device], list[Figure] | None], setup: Setup) -> list[Figure] | None:
    setup.require_gpu()
    gpu = kernels.best_device(setup.device)
    expect(gpu is not CPU, "the CUDA kernels aren't built")
    return check(gpu)


def _search(gpu: Device) -> list[Figure]:
    """Sums round differently, so the two searches stop a little apart."""
    moving, fixed, _ = scans(_SHAPE)
    found = [
        kernels.prepare(kernels.analyse(moving, device=device), kernels.analyse(fixed, device=device), _GRID)
        for device in (gpu, CPU)
    ]
    corners = np.stack(np.meshgrid(*[(-60, 60)] * 3, 1), -1).reshape(-1, 4)
    apart = float(np.linalg.norm(corners @ (found[0].affine - found[1].affine).T, axis=1).max())
    expect(apart < 0.2, f"the affines are {apart:.2g} mm apart")
    return [Figure("mm from the CPU's affine", apart)]


def _displacement() -> np.ndarray:
    return phantom_pair((16, 24, 24)).displacement * 4


def _steps(gpu: Device) -> None:
    moving, fixed, _ = scans(_SHAPE)
    mask = Volume(np.arange(_SHAPE[0])[:, None, None] + np.zeros(_SHAPE, np.uint8) > 12, moving.affine)
    mirror = np.diag([-1.0, 1, 1, 1])
    mirror[0, 3] = _SHAPE[0] - 1
    fixed = Volume(fixed.data[::-1], fixed.affine @ mirror)  # the same image through a negative stride

    def run(device: Device) -> tuple[kernels.Prepared, kernels.Finished]:
        pair = kernels.analyse(moving, mask, device=device), kernels.analyse(fixed, device=device)
        prepared = kernels.prepare(*pair, _GRID, init=_POSE, search=False)
        displacement = kernels.predict_displacement(prepared, lambda _: _displacement())  # refills the masked voxels
        return prepared, kernels.finish(prepared, displacement)

    (ours, result), (theirs, expected) = run(gpu), run(CPU)
    expect(ours.moving_scan.window == theirs.moving_scan.window, "the intensity windows differ")
    assert_allclose(ours.grid_to_world, theirs.grid_to_world, atol=1e-3)
    assert_allclose(np.asarray(ours.moving), theirs.moving, atol=1e-3)
    assert_allclose(np.asarray(ours.fixed), theirs.fixed, atol=1e-3)
    assert_allclose(result.field.data, expected.field.data, atol=1e-3)
    assert_allclose(astuple(result.quality), astuple(expected.quality), atol=1e-3)
    expect(result.causes == expected.causes, f"the verdicts differ: {result.causes} and {expected.causes}")


def _fields(gpu: Device) -> None:
    moving, fixed, labels = scans(_SHAPE)
    prepared = kernels.prepare(moving, fixed, _GRID, init=_POSE, search=False)
    field = kernels.finish(prepared, _displacement() / 4).field
    for image, nearest in ((moving, False), (fixed, False), (labels, True)):
        found = kernels.resample(image, field, nearest=nearest, device=gpu)
        assert_allclose(found, kernels.resample(image, field, nearest=nearest), atol=1e-3)
    assert_allclose(kernels.jacobian(field, device=gpu), kernels.jacobian(field), atol=1e-5)
    inverse = partial(kernels.invert, field, _SHAPE, moving.affine)
    on_gpu, on_cpu = inverse(device=gpu), inverse()
    assert_allclose(on_gpu.data, on_cpu.data, atol=1e-2)
    residual = partial(kernels.compute_inverse_residual, field, on_gpu)
    assert_allclose(residual(device=gpu), residual(), atol=1e-3)
