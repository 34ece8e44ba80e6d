import nibabel as nib
import numpy as np
import pytest
from embedding_helpers import bare, farthest

from benchmarks.embedded import build_against
from hsganet.runtime import Transform

pytestmark = pytest.mark.slow


def test_itk_gets_the_transform_and_the_warped_image_of_hsg_run(prefix, real_pair, hsg_run_result, tmp_path):
    program = build_against(prefix, "examples/itk") / "register_itk"
    done = bare(program, *real_pair, "warped.nii", "field.nii", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    field = Transform.load_field(tmp_path / "field.nii", *real_pair).field
    assert farthest(field.data, Transform.load(hsg_run_result).field.data) < 0.001
    warped, expected = (nib.load(path) for path in (tmp_path / "warped.nii", hsg_run_result / "warped.nii.gz"))
    np.testing.assert_allclose(warped.affine, expected.affine, atol=1e-4)
    assert np.abs(warped.get_fdata() - expected.get_fdata()).max() < 0.001 * expected.get_fdata().max()
