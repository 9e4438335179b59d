"""Where a row goes in a finished map."""

import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor

# Mean shift has all but settled after this many steps.
_SHIFTS = 3
_TINY = 1e-12


def reaches(points: np.ndarray, count: int) -> np.ndarray:
    """For each point, the squared radius that holds `count` points of the map."""
    from scipy.spatial import KDTree

    radii = KDTree(points).query(points, [min(count, len(points))], workers=-1)[0][:, 0]
    return np.square(radii, dtype="float32") + _TINY


def place(distances: Tensor, trust: Tensor, places: Tensor, reaches: Tensor) -> Tensor:
    """The spot at which each row's nearest landmarks lie densest.

    Their mean would often lie between two clusters. So a row starts on the landmark with the most
    weight in reach, and climbs from there by mean shift.

    Args:
        distances: Squared, from each row to its landmarks, in rising order.
        trust: A factor for each one's weight.
        places: Those landmarks' points, of shape (rows, landmarks, units).
        reaches: Their squared reaches.
    """
    # Weights fall with distance⁴, so a landmark that is the row itself takes all the weight.
    weights = trust * ops.square((distances[:, :1] + _TINY) / (distances + _TINY))
    axes = ops.unstack(places, axis=2)
    between = sum(ops.square(axis[:, :, None] - axis[:, None]) for axis in axes)
    crowds = ops.sum((weights * reaches)[:, None] / (reaches[:, None] + between), axis=2)
    densest = ops.top_k(crowds, 1)[1]

    point = [lz.ops.pick(axis, densest) for axis in axes]
    for _ in range(_SHIFTS):
        apart = sum(ops.square(axis - at) for axis, at in zip(axes, point, strict=True))
        pulls = weights * ops.square(reaches / (reaches + apart))
        pulls = pulls / ops.sum(pulls, axis=1, keepdims=True)
        point = [ops.sum(pulls * axis, axis=1, keepdims=True) for axis in axes]
    return ops.concatenate(point, axis=1)
