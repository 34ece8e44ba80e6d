"""FireANTs from host arrays: centre-of-mass alignment, an affine, then its greedy registration."""

import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
from nibabel.affines import voxel_sizes

from hsganet.kernels import Volume

SCHEDULE = {"scales": [4, 2, 1], "iterations": [200, 100, 50]}
#: A CPU rehearses with this one.
SHORT_SCHEDULE = {"scales": [4], "iterations": [2]}


def has_fused_operators() -> bool:
    return find_spec("fireants_fused_ops") is not None


def _wrap_as_itk_image(volume: Volume) -> SimpleNamespace:
    """The part of SimpleITK's image that FireANTs reads. SimpleITK itself would fill the pack's size limit."""
    affine, spacing = np.diag([-1, -1, 1, 1]) @ volume.affine, voxel_sizes(volume.affine)
    return SimpleNamespace(
        voxels=volume.data.T,
        GetNumberOfComponentsPerPixel=lambda: 1,
        GetDimension=lambda: 3,
        GetSize=lambda: volume.data.shape,
        GetSpacing=lambda: spacing,
        GetOrigin=lambda: affine[:3, 3],
        GetDirection=lambda: (affine[:3, :3] / spacing).ravel(),
    )


def register_with_fireants(moving: Volume, fixed: Volume, device: str) -> torch.Tensor:
    """Each fixed voxel's position in the moving image: a `grid_sample` grid (1, Z, Y, X, 3), still on `device`."""
    sys.modules["SimpleITK"] = SimpleNamespace(
        SimpleITK=SimpleNamespace(Image=SimpleNamespace), GetArrayFromImage=lambda image: image.voxels
    )
    from fireants.io.image import BatchedImages, Image
    from fireants.registration.affine import AffineRegistration
    from fireants.registration.greedy import GreedyRegistration
    from fireants.registration.moments import MomentsRegistration

    images = {
        name: BatchedImages([Image(_wrap_as_itk_image(volume), device=device)])
        for name, volume in (("fixed_images", fixed), ("moving_images", moving))
    }
    settings = images | (SHORT_SCHEDULE if device == "cpu" else SCHEDULE)
    settings |= {"loss_type": "fusedcc" if has_fused_operators() else "cc", "progress_bar": False}
    moments = MomentsRegistration(scale=4, **images)
    moments.optimize()
    affine = AffineRegistration(init_rigid=moments.get_affine_init(), optimizer_lr=3e-3, cc_kernel_size=5, **settings)
    affine.optimize()
    greedy = GreedyRegistration(init_affine=affine.get_affine_matrix().detach(), **settings)
    greedy.optimize()
    return greedy.get_warped_coordinates(**images).detach()


def warp_labels(labels: Volume, grid: torch.Tensor) -> np.ndarray:
    """`labels` (X, Y, Z) by nearest neighbour through a grid from `register_with_fireants`."""
    values = torch.from_numpy(labels.data.T.astype(np.float32)).to(grid.device)[None, None]
    return F.grid_sample(values, grid, "nearest", align_corners=True)[0, 0].cpu().numpy().T
