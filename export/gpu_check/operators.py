"""The fused operators against the literal algorithm and `grid_sample`, on the shapes and values that break kernels."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from hsganet.export.gpu_check import reference
from hsganet.export.gpu_check.results import Checks, Setup, expect
from hsganet.training import ops

LAYOUTS = {"linear": torch.contiguous_format, "channels last": torch.channels_last_3d}
TYPES = {"FP32": torch.float32, "FP16": torch.float16}

#: Shapes with their K. Between them they reach every width of pack in both layouts, and on each axis direct reads and
#: both kinds of table: for a K that divides the side, and for one that doesn't.
_ROLLS = {
    (2, 16, 5, 7, 9): (1, 2, 3, 9, 100),
    (1, 8, 19, 18, 3): (1, 2, 4),
    (1, 8, 2, 19, 19): (2,),
    (1, 3, 1, 2, 80): (1, 3, 4, 6, 8, 20, 24),
    (2, 1, 3, 1, 88): (8, 10, 12, 2**40),
    (1, 12, 8, 8, 8): (1, 4),
    (1, 2, 1, 1, 1): (1,),
}
#: A volume's shape, and the size of the field that reads it.
_WARPS = (
    ((2, 16, 5, 7, 9), (5, 7, 9)),
    ((1, 1, 9, 6, 37), (9, 6, 37)),
    ((1, 3, 4, 1, 2), (3, 5, 4)),
    ((1, 12, 1, 1, 1), (2, 2, 2)),
    ((2, 9, 6, 5, 4), (2, 3, 11)),
)

Place = Callable[[Tensor], Tensor]


def checks(setup: Setup) -> Checks:
    for (layout_name, layout), (type_name, dtype) in itertools.product(LAYOUTS.items(), TYPES.items()):
        place = partial(Tensor.to, device=setup.device, memory_format=layout, copy=True)
        for check in (_max_relative, _warp, _wild_displacements, _gradients):
            yield f"{check.__name__[1:]}, {type_name}, {layout_name}", partial(_seeded, check, place, dtype)
    for check in (_compose, _views):
        yield check.__name__[1:], partial(_seeded, check, partial(Tensor.to, device=setup.device), torch.float32)


def _seeded(check: Callable[[Place, torch.dtype], None], place: Place, dtype: torch.dtype) -> None:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        check(place, dtype)


def assert_near(found: Tensor, expected: Tensor, case: object, exact: bool = False) -> None:
    """Within FP32's error in a coordinate, and one rounding to the result's type. NaN equals NaN."""
    atol, rtol = (0, 0) if exact else (5e-5, max(torch.finfo(found.dtype).eps, 1e-5))
    actual, wanted = (x.detach().cpu().double() for x in (found, expected))
    torch.testing.assert_close(actual, wanted, atol=atol, rtol=rtol, equal_nan=True, msg=lambda m: f"{case}: {m}")


def _max_relative(place: Place, dtype: torch.dtype) -> None:
    for shape, ks in _ROLLS.items():
        x = torch.randn(shape).to(dtype)
        x.view(-1)[x.numel() // 2] = torch.nan
        for k in ks:
            found = ops.max_relative(place(x), k)
            expect(found.dtype == dtype, f"the result is {found.dtype}")
            assert_near(found, reference.roll_loop(x, k), (shape, k), exact=True)


def _off_the_grid(*shape: int) -> Tensor:
    """Displacements that stay clear of whole and half voxels, where gradients and the nearest voxel jump."""
    return torch.randint(-6, 6, shape) / 2 + 0.05 + 0.4 * torch.rand(shape)


def _warp(place: Place, dtype: torch.dtype) -> None:
    for shape, size in _WARPS:
        volume, field = torch.randn(shape).to(dtype), _off_the_grid(shape[0], 3, *size)
        v, d = place(volume), place(field)
        assert_near(ops.warp(v, d), reference.warp(volume, field), ("warp", shape))
        assert_near(ops.sample(v, d), reference.sample(volume, field), ("sample", shape))
        nearest = reference.warp(volume, field, nearest=True)
        assert_near(ops.warp(v, d, nearest=True), nearest, ("nearest", shape), exact=True)
        still = place(torch.zeros(shape[0], 3, *shape[2:]))
        assert_near(ops.warp(v, still), volume, ("no displacement", shape), exact=True)


def _wild_displacements(place: Place, dtype: torch.dtype) -> None:
    """Huge ones read the border. A NaN gives NaN, at its own voxel alone."""
    values = torch.tensor([0.25, torch.nan, torch.inf, -torch.inf, 3e38, -3e38, 2.0**31, -(2.0**31), 1e6])
    for (shape, size), nearest in itertools.product(_WARPS, (False, True)):
        volume, field = torch.randn(shape).to(dtype), values[torch.randint(len(values), (shape[0], 3, *size))]
        expected = reference.warp(volume, field.nan_to_num(0).clamp(-1e3, 1e3), nearest)
        expected = expected.masked_fill(field.isnan().any(1, keepdim=True), torch.nan)
        inputs = place(volume).requires_grad_(), place(field).requires_grad_()
        assert_near(found := ops.warp(*inputs, nearest=nearest), expected, shape)
        to_field = torch.autograd.grad(found, inputs, torch.ones_like(found))[1].cpu()
        expect(not to_field[field.abs() > 1e3].any(), f"{shape}: a clamped coordinate has a gradient")


def _compare_gradients(
    fused: Callable[..., Tensor], literal: Callable[..., Tensor], inputs: list[Tensor], place: Place, case: object
) -> None:
    ours, theirs = [place(x.clone()).requires_grad_() for x in inputs], [x.double().requires_grad_() for x in inputs]
    found, expected = fused(*ours), literal(*theirs)
    assert_near(found, expected, case)
    weights = torch.randn(found.shape).to(found.dtype)
    gradients = torch.autograd.grad(found, ours, weights.to(found.device))
    for gradient, wanted in zip(gradients, torch.autograd.grad(expected, theirs, weights.double()), strict=True):
        assert_near(gradient, wanted, ("gradient", case))


def _gradients(place: Place, dtype: torch.dtype) -> None:
    for shape, ks in _ROLLS.items():
        # No two values in a channel are equal, even in FP16, so each minimum has one owner.
        x = (torch.rand(shape).flatten(2).argsort(2).view(shape) / 64).to(dtype)
        for k in ks[:2]:
            _compare_gradients(partial(ops.max_relative, k=k), partial(reference.roll_loop, k=k), [x], place, shape)
    for shape, size in _WARPS:
        inputs = [torch.randn(shape).to(dtype), _off_the_grid(shape[0], 3, *size)]
        for nearest in (False, True):
            pair = partial(ops.warp, nearest=nearest), partial(reference.warp, nearest=nearest)
            _compare_gradients(*pair, inputs, place, ("warp", shape, nearest))
        _compare_gradients(ops.sample, reference.sample, inputs, place, ("sample", shape))


def _compose(place: Place, dtype: torch.dtype) -> None:
    for scale, layout in itertools.product((1, 2, 3), LAYOUTS.values()):
        field, step = torch.randn(2, 3, 3, 4, 5), _off_the_grid(2, 3, 3 * scale, 4 * scale, 5 * scale)
        inputs = [x.contiguous(memory_format=layout) for x in (field, step)]
        _compare_gradients(ops.compose, reference.compose, inputs, place, ("compose", scale))


def _views(place: Place, dtype: torch.dtype) -> None:
    """Crops, odd offsets and broadcasts are read where they lie, though they can't be read in packs."""
    cuts: tuple[Callable[[Tensor], Tensor], ...] = (
        lambda x: x[:, 1:9],
        lambda x: x[1:, :8, 1:, :, 1:9],
        lambda x: x.transpose(2, 4),
        lambda x: x[:, :1, :, :1].expand(-1, 8, -1, 3, -1),
    )
    for cut, layout in itertools.product(cuts, LAYOUTS.values()):
        whole = torch.randn(2, 16, 4, 5, 12).contiguous(memory_format=layout)
        x, view = cut(whole), cut(place(whole))
        assert_near(ops.max_relative(view, 4), reference.roll_loop(x, 4), x.stride(), exact=True)
        assert_near(ops.warp(view, view[:, :3]), reference.warp(x, x[:, :3]), x.stride())
