"""Masked lesions in real scans: each must arrive where the lesion-free scan's transform puts it."""

import nibabel as nib
import numpy as np
import pytest
from hard_pairs import validation_subjects
from lesion_cases import LESIONS, add_lesion, measure_lesion_error
from scipy import ndimage

from hsganet import kernels
from hsganet.kernels import Volume
from hsganet.runtime import Registrar

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def subjects(data):
    return validation_subjects(data)


@pytest.fixture(scope="module")
def registrar():
    return Registrar()


@pytest.fixture(scope="module")
def lesion_free_field(registrar, subjects):
    return registrar.register(subjects[0].volume, subjects[1].volume).field


def assert_lesion_preserved(subject, lesion, field, expected_field):
    error = measure_lesion_error(subject, lesion, field, expected_field)
    print(f"{lesion.sum() / 1000:.0f} ml: {error}")
    assert error.dice >= 0.85
    assert error.volume_ratio == pytest.approx(1, abs=0.1)
    assert error.rim_error_mm < 2.5


@pytest.mark.parametrize("name", LESIONS)
def test_a_lesion_of_the_moving_scan_is_preserved(registrar, subjects, lesion_free_field, name):
    image, lesion = add_lesion(subjects[0], name)
    result = registrar.register(image, subjects[1].volume, lesion_mask=Volume(lesion, image.affine))
    assert result.passed
    assert_lesion_preserved(subjects[0], lesion, result.field, lesion_free_field)


@pytest.mark.parametrize(
    ("moving_index", "fixed_index", "name"), [(3, 2, "72 ml, dark, one-sided"), (1, 0, "20 ml, bright, bilateral")]
)
def test_a_lesion_of_the_fixed_scan_is_preserved(registrar, subjects, moving_index, fixed_index, name):
    moving, fixed = subjects[moving_index], subjects[fixed_index]

    def register_and_invert(image, mask=None):
        result = registrar.register(moving.volume, image, fixed_mask=mask)
        assert result.passed
        return result.inverse().field

    expected_field = register_and_invert(fixed.volume)
    image, lesion = add_lesion(fixed, name)
    field = register_and_invert(image, Volume(~lesion, image.affine))
    assert_lesion_preserved(fixed, lesion, field, expected_field)


def test_refinement_preserves_a_lesion(registrar, subjects):
    image, lesion = add_lesion(subjects[0], "72 ml, dark, one-sided")
    expected = registrar.register(subjects[0].volume, subjects[1].volume, refine=True)
    result = registrar.register(image, subjects[1].volume, moving_mask=Volume(~lesion, image.affine), refine=True)
    assert result.passed
    assert_lesion_preserved(subjects[0], lesion, result.field, expected.field)


def test_the_field_is_smooth_through_a_real_stroke(registrar, data):
    """With no lesion-free scan to compare with, the lesion must scale as the tissue within 15 mm of it does."""
    lesion_path = data / "clinical" / "stroke_lesion_on_T1.nii.gz"
    template = nib.load(data / "freesurfer" / "mni152_T1_brain.mgz")
    result = registrar.register(data / "clinical" / "stroke_T1.nii.gz", template, lesion_mask=lesion_path)
    assert result.passed
    lesion = np.asarray(result.warp_labels(lesion_path).dataobj) > 0
    surroundings = ndimage.maximum_filter(lesion, 31) & ~lesion & (np.asarray(template.dataobj) > 0)
    jacobian = kernels.jacobian(result.field)
    inside, outside = jacobian[lesion], jacobian[surroundings]
    print(
        f"Jacobian {inside.mean():.2f} ± {inside.std():.2f} inside, {outside.mean():.2f} ± {outside.std():.2f} around"
    )
    assert inside.min() > 0
    assert inside.mean() == pytest.approx(outside.mean(), rel=0.25)
    assert inside.std() < outside.std() / 2
