"""Affines and voxel positions, for the tests of every folder."""

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation


def motion(degrees=0.0, shift=(0, 0, 0), scale=(1, 1, 1), axis=(1, 2, 3)):
    turn = Rotation.from_rotvec(np.radians(degrees) * np.array(axis) / np.linalg.norm(axis)).as_matrix()
    return from_matvec(turn @ np.diag(scale), np.array(shift, float))


def centred(shape, spacing, degrees=0.0, centre=(0, 0, 0)):
    """The affine of a grid about `centre`. A negative spacing flips that axis."""
    return motion(degrees, centre, np.broadcast_to(spacing, 3)) @ motion(shift=(1 - np.array(shape)) / 2)


def world(shape, affine):
    return apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
