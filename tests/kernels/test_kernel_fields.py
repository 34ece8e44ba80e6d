import numpy as np
import pytest
import SimpleITK as sitk
from grids import centred, motion, world
from kernel_cases import field_of, storage_orders
from nibabel.affines import apply_affine

from hsganet import kernels
from hsganet.kernels import Field, KernelError, Volume

SHAPE = (31, 26, 19)
OBLIQUE = centred(SHAPE, (1, 1.5, 2), 20)
LPS = np.diag([-1.0, -1, 1, 1])


def bump(points, degrees=15):
    swell = 4 * np.exp(-np.sum(points**2, axis=-1, keepdims=True) / 150) * (1, -0.5, 0.7)
    return apply_affine(motion(degrees, (3, -5, 7)), points + swell)


def to_itk(data, affine):
    image = sitk.GetImageFromArray(np.swapaxes(data, 0, 2), isVector=data.ndim == 4)
    matrix = LPS @ affine
    spacing = np.linalg.norm(matrix[:3, :3], axis=0)
    image.SetSpacing(spacing)
    image.SetOrigin(matrix[:3, 3])
    image.SetDirection((matrix[:3, :3] / spacing).ravel())
    return image


@pytest.mark.parametrize("nearest", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_resampling_equals_itk_inside_and_outside(dtype, nearest):
    shape = (22, 25, 17)
    image = Volume(np.random.default_rng(0).integers(1, 100, shape).astype(dtype), centred(shape, (-1.7, 1.2, 2), -30))
    field = field_of(bump, SHAPE, OBLIQUE)
    transform = sitk.DisplacementFieldTransform(to_itk(field.data * [-1.0, -1, 1], OBLIQUE))
    method = sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear
    moving, fixed = to_itk(image.data.astype(float), image.affine), to_itk(np.zeros(SHAPE), OBLIQUE)
    expected = sitk.GetArrayFromImage(sitk.Resample(moving, fixed, transform, method, 101.0)).T
    assert 0.1 < np.mean(expected == 101) < 0.9
    np.testing.assert_allclose(kernels.resample(image, field, nearest=nearest, background=101), expected, atol=2e-3)


@pytest.mark.parametrize(("dtype", "largest"), [("i4", 614454277), ("f8", 614454277), ("u8", 2**64 - 3)])
def test_labels_keep_their_values_and_type(dtype, largest):
    values = np.array([0, 2, 41, largest], dtype)
    labels = Volume(np.random.default_rng(1).choice(values, SHAPE), OBLIQUE)
    warped = kernels.resample(labels, field_of(bump, SHAPE, OBLIQUE), nearest=True)
    assert warped.dtype == dtype
    np.testing.assert_array_equal(np.unique(warped), values)


def test_a_zero_field_moves_nothing_in_any_storage_order():
    image = Volume(np.random.default_rng(2).integers(0, 999, SHAPE), OBLIQUE)
    zero = Field(np.zeros((*SHAPE, 3), np.float32), OBLIQUE)
    for stored in storage_orders(image):
        np.testing.assert_allclose(kernels.resample(stored, zero), image.data, atol=1e-6)


def test_nan_voxels_and_displacements_read_as_background():
    data = np.ones(SHAPE)
    data[4, 5, 6] = np.nan
    field = Field(np.zeros((*SHAPE, 3), np.float32), np.eye(4))
    field.data[1, 2, 3], field.data[7, 7, 7] = np.nan, 1e30
    warped = kernels.resample(Volume(data, np.eye(4)), field)
    assert np.argwhere(warped != 1).tolist() == [[1, 2, 3], [4, 5, 6], [7, 7, 7]]
    assert warped.min() == 0


@pytest.mark.parametrize(("shift", "first_missing"), [(0.25, 5), (0.75, 4)])
def test_nan_voxels_are_not_blended_into_their_neighbours(shift, first_missing):
    data = np.full(SHAPE, 5, np.float32)
    data[5:] = np.nan
    field = Field(np.zeros((*SHAPE, 3), np.float32) + np.float32([shift, 0, 0]), np.eye(4))
    warped = kernels.resample(Volume(data, np.eye(4)), field, background=np.nan)
    np.testing.assert_allclose(warped[:first_missing], 5, rtol=1e-6)
    assert np.isnan(warped[first_missing:]).all()


def test_a_single_slice_is_resampled_within_its_thickness():
    warped = kernels.resample(
        Volume(np.full((4, 4, 1), 5), np.eye(4)), Field(np.zeros((4, 4, 3, 3)), motion(scale=(1, 1, 0.4)))
    )
    np.testing.assert_array_equal(warped[2, 2], [5, 5, 0])


def test_jacobian_of_a_uniform_scaling_on_an_oblique_grid():
    field = kernels.affine_field(motion(25, (1, 2, 3), (1.1, 1.1, 1.1)), SHAPE, OBLIQUE @ motion(scale=(-1, 1, 1)))
    np.testing.assert_allclose(kernels.jacobian(field), 1.331, atol=1e-4)


@pytest.mark.parametrize("order", ["C", "F"])
def test_jacobian_equals_numpy_gradient(order):
    data = np.random.default_rng(3).normal(size=(*SHAPE, 3)).astype(np.float32, order=order)
    slope = np.stack(np.gradient(data + world(SHAPE, OBLIQUE), axis=(0, 1, 2)), axis=-1)
    expected = np.linalg.det(slope) / np.linalg.det(OBLIQUE)
    np.testing.assert_allclose(kernels.jacobian(Field(data, OBLIQUE)), expected, atol=1e-4)


def test_points_follow_an_affine_far_past_the_grid():
    matrix = motion(140, (300, -20, 5), (1.1, 0.9, 1))
    field = kernels.affine_field(matrix, SHAPE, OBLIQUE)
    points = np.random.default_rng(4).uniform(-100, 100, (200, 3))
    np.testing.assert_allclose(kernels.map_points(field, points), apply_affine(matrix, points), atol=1e-3)
    np.testing.assert_allclose(kernels.unmap_points(field, apply_affine(matrix, points)), points, atol=1e-3)
    assert kernels.map_points(field, np.empty((0, 3))).shape == (0, 3)
    assert np.isnan(kernels.unmap_points(field, [[np.nan, 0, 0]])).any()


@pytest.mark.parametrize("degrees", [15, 170])
def test_the_inverse_undoes_the_field(degrees):
    field = field_of(lambda points: bump(points, degrees), SHAPE, OBLIQUE)
    points = np.random.default_rng(5).uniform(-8, 8, (500, 3))
    moved = kernels.map_points(field, points)
    np.testing.assert_allclose(moved, bump(points, degrees), atol=0.07)
    np.testing.assert_allclose(kernels.unmap_points(field, moved), points, atol=1e-3)
    shape = (50, 47, 45)
    inverse = kernels.invert(field, shape, centred(shape, (-1, 1, 1.2), -10))
    assert np.linalg.norm(kernels.map_points(inverse, moved) - points, axis=1).mean() < 0.02
    centres = world(shape, inverse.affine).reshape(-1, 3)
    back = kernels.map_points(field, centres + inverse.data.reshape(-1, 3))
    assert np.abs(back - centres).max() < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_the_inverse_residual_of_two_affines_is_their_composition(seed):
    rng = np.random.default_rng(seed)
    forward, backward = (motion(rng.uniform(0, 10), rng.uniform(-3, 3, 3), axis=rng.normal(size=3)) for _ in range(2))
    shape = (12, 15, 11)
    grid = centred(shape, (-1, 1, 1.2), -10)
    fields = kernels.affine_field(forward, SHAPE, OBLIQUE), kernels.affine_field(backward, shape, grid)
    points = world(shape, grid)
    expected = np.linalg.norm(apply_affine(forward @ backward, points) - points, axis=-1)
    np.testing.assert_allclose(kernels.compute_inverse_residual(*fields), expected, atol=1e-3)


def test_a_folded_field_still_has_a_finite_inverse():
    field = Field(3 * np.random.default_rng(6).normal(size=(*SHAPE, 3)), OBLIQUE)
    assert np.abs(kernels.invert(field, SHAPE, OBLIQUE).data).max() < 30


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.zeros(SHAPE), "shape"),
        (np.full((*SHAPE, 3), np.nan), "NaN"),
        (-world(SHAPE, np.eye(4)) * (1, 0, 0), "no inverse"),
    ],
)
def test_bad_fields_are_refused(data, cause):
    with pytest.raises(KernelError, match=cause) as caught:
        kernels.invert(Field(data, np.eye(4)), SHAPE, np.eye(4))
    assert caught.value.subject == "field"
