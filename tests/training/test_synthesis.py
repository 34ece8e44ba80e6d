import nibabel as nib
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch.utils._python_dispatch import TorchDispatchMode

from hsganet import kernels
from hsganet.runtime.errors import InputError
from hsganet.training import losses
from hsganet.training.network import Level
from hsganet.training.ops import voxel_grid, warp
from hsganet.training.optim import orthogonalize_matrices
from hsganet.training.presets import build_network, configure
from hsganet.training.step import Stepper
from hsganet.training.subjects import Subject, read_subjects
from hsganet.training.synthesis import acquisition, geometry
from hsganet.training.synthesis.heads import compute_tissue_fractions, synthesize_head
from hsganet.training.synthesis.label_maps import load_label_maps
from hsganet.training.synthesis.materials import MATERIAL_INDEX
from hsganet.training.synthesis.pairs import PairSynthesizer, SynthesizedCloseup, align_label_maps
from hsganet.training.synthesis.sampler import Sampler
from hsganet.training.tasks import Setup, load_task
from hsganet.training.tensors import blur_volume, resize_volume
from hsganet.training.tissue import TISSUE_CLASSES

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seed_generator():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def maps(label_maps):
    return load_label_maps(read_subjects(label_maps).subjects, (48, 48, 56), 4.0, CPU, with_images=True)


def test_separable_filters_match_pytorch_and_scipy():
    volume = torch.rand(2, 3, 14, 16, 18)
    torch.testing.assert_close(resize_volume(volume, 0.5), F.avg_pool3d(volume, 2))
    torch.testing.assert_close(resize_volume(volume, 2), F.interpolate(volume, scale_factor=2.0, mode="trilinear"))
    expected = ndimage.gaussian_filter(volume.numpy(), 1.0, axes=(2, 3, 4))
    interior = (..., *[slice(4, -4)] * 3)
    np.testing.assert_allclose(blur_volume(volume, 1.0)[interior], expected[interior], atol=1e-4)


def test_orthogonalization_keeps_singular_vectors_and_moves_singular_values_near_one():
    matrices = [scale * torch.randn(shape) for scale, shape in ((1e-6, (16, 432)), (1.0, (48, 32)), (1e3, (8, 27)))]
    for matrix, result in zip(matrices, orthogonalize_matrices(matrices), strict=True):
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        core = left.T @ result @ right.T
        assert core.diagonal().min() > 0.65 and core.diagonal().max() < 1.21
        torch.testing.assert_close(core, core.diagonal().diag(), atol=1e-3, rtol=0)


def test_random_rotations_are_proper_and_smooth_noise_has_unit_variance():
    rotation = Sampler(CPU).draw_rotation((40, 40, 40))
    torch.testing.assert_close(rotation @ rotation.T, torch.eye(3), atol=1e-5, rtol=0)
    assert rotation.det() > 0
    assert Sampler(CPU).draw_smooth_noise((60, 60, 60), 3).std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("ratio", [0.5, 3])
def test_the_expansion_flow_scales_a_balls_volume(ratio):
    ball = ((voxel_grid((48, 48, 48)) - 24).norm(dim=1, keepdim=True) < 8).float()
    displacement = geometry.integrate_velocity(geometry.compute_expansion_velocity(np.log(ratio) * ball))
    # The source term stays where the ball was, so the expanded part grows linearly with log(ratio).
    expected = 1 / (1 - np.log(ratio)) if ratio < 1 else 1 + np.log(ratio)
    assert min(expected, ratio) * 0.9 < warp(ball, displacement).sum() / ball.sum() < max(expected, ratio) * 1.1


def test_thick_slices_keep_a_ramp_and_remove_alternation():
    index = voxel_grid((6, 30, 6))[:, 1:2]
    image, phases = index + (-1) ** index, torch.zeros(3)
    torch.testing.assert_close(acquisition.simulate_slices(image, torch.ones(3), phases), image)
    thick = acquisition.simulate_slices(image, torch.tensor([1.0, 2, 1]), phases)
    torch.testing.assert_close(thick[:, :, :, 2:-2], index[:, :, :, 2:-2])


def test_the_intensity_window_is_the_runtimes(subjects):
    scan = nib.load(subjects.parent / "s0.nii.gz")
    voxels = scan.get_fdata(dtype=np.float32)
    voxels = voxels + np.random.default_rng(0).uniform(0, 0.1 * voxels.max(), voxels.shape).astype(np.float32)
    window = acquisition.estimate_window(torch.from_numpy(voxels)[None, None], stride=1)
    expected = kernels.analyse(kernels.Volume(voxels, scan.affine)).window
    np.testing.assert_allclose(window, expected, atol=0.01 * voxels.max())


def test_tissue_fractions_count_the_voxels_of_each_block():
    materials = torch.zeros(1, 1, 2, 4, 2, dtype=torch.int32)
    materials[0, 0, 0, 2:], materials[0, 0, 1, 3, 0] = MATERIAL_INDEX["choroid_plexus"], MATERIAL_INDEX["cortex"]
    fractions = compute_tissue_fractions(materials)[0, :, 0, :, 0]
    found = {name: row for name, row in zip(TISSUE_CLASSES, fractions.tolist(), strict=True) if any(row)}
    assert found == {"background": [1, 3 / 8], "ventricle": [0, 4 / 8], "cortex": [0, 1 / 8]}


def test_segmentation_losses_match_cross_entropy_and_vanish_at_the_target():
    logits, fractions = torch.randn(2, 4, 3, 3, 3), torch.randn(2, 4, 3, 3, 3).softmax(1)
    cross_entropy, dice = losses.compute_segmentation_losses(logits, fractions)
    torch.testing.assert_close(cross_entropy, F.cross_entropy(logits, fractions))
    assert dice > 0.1
    assert losses.compute_segmentation_losses(fractions.log(), fractions)[1] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_a_synthesized_head_is_windowed_and_its_fractions_sum_to_one(maps, seed):
    torch.manual_seed(seed)
    image, fractions = synthesize_head(maps, (24, 24, 28))
    assert image.min() == 0 and 0.8 < image.max() <= 1
    torch.testing.assert_close(fractions.sum(1), torch.ones(1, 24, 24, 28))
    assert 100 < fractions[:, 2:].sum() * 8**3 / 1000 < 3000  # ml of brain


def test_a_synthesized_pair_is_aligned_and_its_closeup_reads_the_cell_corners(maps):
    shape = (48, 48, 64)
    alignments, causes = align_label_maps(maps, shape, fitted=True)
    assert causes == [(), (), ()]
    alignments[4:] = 0  # the third subject, which is excluded, would give blank images
    pair = PairSynthesizer(maps, alignments, torch.tensor([True, True, False]), shape).draw_pair(None)
    moving, fixed = pair.moving.clean > 0.2, pair.fixed.clean > 0.2
    assert 2 * (moving & fixed).sum() / (moving.sum() + fixed.sum()) > 0.85
    corners = SynthesizedCloseup(pair).moving(Level(torch.zeros(1, 3, 4, 4, 4), 2, (8, 10, 12)))
    torch.testing.assert_close(corners[0, 1], pair.moving.whole[0, 0, 17:24:2, 21:28:2, 25:32:2])


def test_a_scan_given_as_a_label_map_is_refused(tmp_path):
    path = tmp_path / "scan.nii"
    nib.save(nib.Nifti1Image(np.arange(512, dtype=np.int16).reshape(8, 8, 8), np.eye(4)), path)
    with pytest.raises(InputError, match=r"scan\.nii: .*FreeSurfer's numbers"):
        load_label_maps([Subject(path)], (8, 8, 8), 1.0, CPU)


class OperatorRecorder(TorchDispatchMode):
    """Records the name of each operator, with indexing by a mask as `nonzero`, which it calls."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        is_masked = name in ("index", "index_put_") and any(i is not None and i.dtype == torch.bool for i in args[1])
        self.names.add("nonzero" if is_masked else name)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("task", ["tissue", "synthesized", "scans"])
def test_a_step_calls_no_operator_that_synchronizes_with_a_gpu(subjects, label_maps, task):
    preset = "tissue" if task == "tissue" else "pyramid"
    assignments = {"tissue": ["micro_batch=1"], "synthesized": ["synthesize=on", "consistency=1"], "scans": []}[task]
    collection = read_subjects(subjects if task == "scans" else label_maps)
    setup = Setup(build_network(preset), collection, configure(preset, assignments)[1], (32, 32, 48), CPU)
    stepper = Stepper(setup, load_task(setup))
    stepper.compute_gradients(0)  # fills the cache of constants
    with OperatorRecorder() as recorder:
        stepper.compute_gradients(0)
        stepper.optimizers[0].step()  # Muon; on a GPU, Adam is PyTorch's capturable one
    forbidden = {"_local_scalar_dense", "nonzero", "bincount", "masked_select", "_linalg_svd", "equal", "_unique2"}
    if stepper.task.capturable:
        forbidden.add("lift_fresh")  # a tensor made from host values
    assert "convolution_backward" in recorder.names
    assert not recorder.names & forbidden
