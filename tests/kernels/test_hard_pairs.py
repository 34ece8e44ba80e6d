"""The verdict against the truth: labelled scans, spoilt on purpose, through the public API."""

from itertools import permutations

import nibabel as nib
import numpy as np
import pytest
from hard_pairs import HARD, MAY_FAIL, ORDINARY, TURNED, dice, moved, pair, thick, validation_subjects

from benchmarks import cases
from hsganet import kernels
from hsganet.runtime import Registrar


@pytest.fixture(scope="module")
def subjects(data):
    return validation_subjects(data)


@pytest.fixture(scope="module")
def coarse(subjects):
    return [thick(subject, (2, 2, 2)) for subject in subjects]


@pytest.fixture(scope="module")
def small(small_model):
    return Registrar(small_model)


@pytest.fixture(scope="module")
def full():
    return Registrar()


def outcome(registrar, moving, fixed, **options):
    result = registrar.register(moving.volume, fixed.volume, **options)
    return dice(moving, fixed, result.field), list(result.causes)


@pytest.mark.parametrize("name", ["300 mm and 40 degrees away", "back to front", "bias field", "skull on fixed"])
def test_a_recoverable_pair_passes(small, coarse, name):
    score, causes = outcome(small, *pair(name, coarse), allow_reorientation=name in TURNED)
    assert score > 0.65 and not causes


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("inverted contrast", "different_contrast"),
        ("T2-like fixed", "different_contrast"),
        ("lower half missing", "too_little_overlap"),
        ("one hemisphere", "too_little_overlap"),
        ("14 mm slices", "low_resolution"),
        ("back to front", "wrong_orientation"),
    ],
)
def test_a_bad_result_names_its_cause(small, coarse, name, cause):
    assert cause in outcome(small, *pair(name, coarse))[1]


def test_a_header_reversed_front_to_back_fails(small, coarse):
    assert outcome(small, moved(coarse[0], scale=(1, -1, 1)), coarse[1])[1] == ["wrong_orientation"]


@pytest.mark.slow
@pytest.mark.parametrize("scale", [(1, -1, 1), (1, 1, -1)])
def test_no_pair_with_a_reversed_header_passes(small, coarse, scale):
    for moving, fixed in permutations(coarse, 2):
        assert "wrong_orientation" in outcome(small, moved(moving, scale=scale), fixed)[1]


@pytest.mark.slow
def test_the_affine_is_as_good_as_greedys(subjects, tmp_path):
    from picsl_greedy import Greedy3D

    for n, subject in enumerate(subjects):
        nib.save(nib.Nifti1Image(subject.data, subject.affine), tmp_path / f"{n}.nii")
    scores = []
    for (m, moving), (f, fixed) in permutations(enumerate(subjects), 2):
        files = f"-i {tmp_path}/{f}.nii {tmp_path}/{m}.nii -o {tmp_path}/affine.mat"
        Greedy3D().execute(f"-threads 1 -V 0 -a -dof 12 -m NCC 2x2x2 -ia-image-centers -n 100x50x0 {files}")
        affines = kernels.prepare(moving.volume, fixed.volume, (16, 16, 16)).affine, np.loadtxt(tmp_path / "affine.mat")
        scores.append([dice(moving, fixed, kernels.affine_field(a, fixed.data.shape, fixed.affine)) for a in affines])
    ours, greedy = np.mean(scores, axis=0)
    print(f"affine Dice: ours {ours:.4f}, greedy {greedy:.4f}")
    assert greedy > 0.55 and ours > greedy - 0.005


@pytest.mark.slow
@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_pairs_pass(full, subjects, name):
    assert outcome(full, *pair(name, subjects))[1] == []


@pytest.mark.slow
def test_a_real_head_passes_against_itself_in_thick_slices(full, data):
    head = nib.load(data / "heads" / "chris_t1.nii.gz")
    assert full.register(head.slicer[:, :, ::7], head).passed


@pytest.mark.slow
def test_ventricles_of_150_ml_pass(full, data, tmp_path):
    pairs, _ = cases.miccai(data, "ventricles", tmp_path)
    assert [full.register(p.moving.image, p.fixed.image).causes for p in pairs if p.name[:4] == "1119"] == [[]] * 3


@pytest.mark.slow
@pytest.mark.parametrize("scale", [(1, -1, 1), (1, 1, -1), (1, -1, -1)])
def test_the_network_cannot_bend_a_reversed_brain_into_a_pass(full, subjects, scale):
    fixed = subjects[1].volume
    centre = nib.affines.apply_affine(fixed.affine, np.argwhere(fixed.data > 0).mean(0))
    reversal = nib.affines.from_matvec(np.diag(scale), centre - np.multiply(scale, centre))
    assert not full.register((fixed.data, reversal @ fixed.affine), fixed, no_affine=True).passed


@pytest.mark.slow
def test_a_distant_start_changes_dice_little(full, subjects):
    near, far = (outcome(full, m, subjects[1])[0] for m in (subjects[0], moved(subjects[0], 40, (200, -200, 100))))
    assert abs(near - far) < 0.005


@pytest.mark.slow
def test_no_hard_pair_is_quietly_wrong(full, subjects):
    outcomes = {name: outcome(full, *pair(name, subjects), allow_reorientation=name in TURNED) for name in HARD}
    for name, (score, causes) in outcomes.items():
        print(f"{name:28} {score:.3f} {' '.join(causes)}")
    assert len(outcomes) >= 30
    assert [name for name, (score, causes) in outcomes.items() if score < 0.65 and not causes] == []
    good = [causes for name, (score, causes) in outcomes.items() if score >= 0.75 and name not in MAY_FAIL]
    assert len(good) >= 10
    assert sum(map(bool, good)) <= 1
