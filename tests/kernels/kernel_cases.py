"""Geometry and synthetic scans that the kernels' tests share."""

import itertools

import numpy as np
from grids import centred, motion, world
from nibabel.affines import apply_affine
from scipy import ndimage

from hsganet.kernels import Field, Volume


def field_of(function, shape, affine):
    points = world(shape, affine)
    return Field((function(points) - points).astype(np.float32), affine)


def storage_orders(volume):
    """The same image in all 48 axis orders and flips, as a file would hold it."""
    for order in itertools.permutations(range(3)):
        for signs in itertools.product((1, -1), repeat=3):
            data = volume.data.transpose(order)[tuple(slice(None, None, sign) for sign in signs)]
            flip = motion(scale=signs, shift=[(n - 1) * (sign < 0) for n, sign in zip(data.shape, signs, strict=True)])
            yield Volume(np.asfortranarray(data), volume.affine[:, [*order, 3]] @ flip)


def brain(shape=(56, 66, 54), affine=None, pose=None, seed=0):
    """A textured ellipsoid the size of a brain. `pose` takes its points to where this scan shows them."""
    affine = centred(shape, 3) if affine is None else affine
    points = world(shape, affine if pose is None else np.linalg.inv(pose) @ affine)
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(64, 64, 64)), 1.6)
    texture = ndimage.map_coordinates(noise / noise.std(), np.moveaxis(points / 3 + 32, -1, 0), order=1)
    edge = np.clip((1 - np.linalg.norm(points / (66, 84, 60), axis=-1)) * 20, 0, 1)
    return Volume((edge * (700 + 280 * np.tanh(1.5 * texture))).astype(np.float32), affine)


def apart(a, b):
    """The furthest that two affines take a point of the brain from each other, in millimetres."""
    points = np.concatenate([np.diag([66, 84, 60]), -np.diag([66, 84, 60])])
    return np.linalg.norm(apply_affine(a, points) - apply_affine(b, points), axis=1).max()
