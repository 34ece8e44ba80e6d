"""The verdict on real scans of other contrasts and scanners. The affine decides these causes, so no network runs."""

import functools

import numpy as np
import pytest
from hard_pairs import Subject, cut, thick
from scipy import ndimage

from hsganet import kernels
from hsganet.kernels import Volume
from hsganet.runtime.images import load_volume

HEAD, BRAIN = "freesurfer/mne_ecog_T1_head.mgz", "miccai2012/1015_SS.nii.gz"


@pytest.fixture(scope="module")
def load_scan(data):
    return functools.cache(lambda name: kernels.analyse(load_volume(data / name)))


def get_causes(moving, fixed):
    return [cause.name for cause in kernels.finish(kernels.prepare(moving, fixed, (16, 16, 16)), None).causes]


@pytest.mark.parametrize(
    ("moving", "fixed"),
    [
        ("multi_contrast/p19_FLAIR.nii.gz", "multi_contrast/p19_T1.nii.gz"),
        ("multi_contrast/p19_T1.nii.gz", "multi_contrast/p19_FLAIR.nii.gz"),
        ("multi_contrast/p19_FLAIR.nii.gz", BRAIN),
        *(
            pytest.param(*names, marks=pytest.mark.slow)
            for names in [
                (BRAIN, "multi_contrast/p19_FLAIR.nii.gz"),
                ("multi_contrast/p07_T1.nii.gz", "multi_contrast/p07_FLAIR.nii.gz"),
                ("clinical/p01_s1_FLAIR.nii.gz", "clinical/p01_s1_T1W.nii.gz"),
                ("clinical/stroke_T2.nii.gz", "clinical/stroke_T1.nii.gz"),
                ("heads/chris_PD.nii.gz", "heads/chris_t1.nii.gz"),
            ]
        ),
    ],
)
def test_another_contrast_fails_as_such(load_scan, moving, fixed):
    assert get_causes(load_scan(moving), load_scan(fixed)) == ["different_contrast"]


@pytest.mark.parametrize(
    ("moving", "fixed"),
    [
        ("multi_contrast/p19_T1.nii.gz", BRAIN),
        *(
            pytest.param(*names, marks=pytest.mark.slow)
            for names in [
                ("clinical/p01_s1_T1W.nii.gz", HEAD),
                ("clinical/p01_s2_T1W.nii.gz", BRAIN),
                ("clinical/stroke_T1.nii.gz", HEAD),
                ("heads/chris_t1.nii.gz", HEAD),
                ("freesurfer/brainload_T1_head.mgz", "freesurfer/colin27_T1_brain.mgz"),
                ("freesurfer/mne_seeg_T1_brain.mgz", BRAIN),
                ("miccai2012/1119_SS.nii.gz", "freesurfer/mni152_T1_brain.mgz"),
            ]
        ),
    ],
)
def test_t1_scans_from_different_scanners_pass(load_scan, moving, fixed):
    assert get_causes(load_scan(moving), load_scan(fixed)) == []


def simulate_mp2rage(voxels):
    """A UNI image: the air is noise around the middle of the 12-bit range."""
    air = ndimage.binary_opening(voxels < 0.1 * np.percentile(voxels, 99))
    uniform = voxels / np.percentile(voxels, 99.5) * 3600
    uniform[air] = np.random.default_rng(0).normal(2048, 950, air.sum())
    return uniform.clip(0, 4095).astype(np.int16)


def simulate_surface_coil(voxels):
    return voxels * np.exp(np.linspace(1.6, -1.6, voxels.shape[1], dtype=np.float32))[:, None]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulate", "cause"), [(simulate_mp2rage, "noisy_background"), (simulate_surface_coil, "bias_field")]
)
def test_an_artefact_is_named_instead_of_its_symptoms(data, load_scan, simulate, cause):
    head = load_volume(data / "heads" / "chris_t1.nii.gz")
    degraded = kernels.analyse(Volume(simulate(head.data), head.affine))
    assert get_causes(degraded, load_scan(HEAD)) == [cause]


def test_a_cropped_scan_passes_against_itself(data):
    """Crops with odd sides once lost their last slice from the coverage."""
    scan = load_volume(data / BRAIN)
    whole = thick(Subject(scan.data.astype(np.float32), scan.data, scan.affine), (2, 2, 2))
    rng = np.random.default_rng(0)
    for _ in range(8):
        cropped = whole
        for axis in range(3):
            cropped = cut(cropped, axis, rng.uniform(0.2, 0.35), rng.uniform(0.65, 0.8))
        result = kernels.finish(kernels.prepare(cropped.volume, cropped.volume, (16, 16, 16)), None)
        assert result.passed
        assert result.quality.coverage == pytest.approx(1)
