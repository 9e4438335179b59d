"""Data sets made after the descriptions in Larochelle et al., "An Empirical Evaluation of Deep
Architectures on Problems with Many Factors of Variation" (2007).

They are regenerated: figures on them are not comparable digit for digit with the originals'.
Backgrounds come from scikit-learn's two photographs (by danielbuechele and vultilion, CC BY 2.0).
"""

import functools

import numpy as np
from matplotlib.path import Path
from scipy.spatial import ConvexHull
from sklearn.datasets import load_sample_images

SIDE = 28
_PIXELS = np.argwhere(np.ones((SIDE, SIDE)))


@functools.cache
def _photographs():
    return np.stack(load_sample_images().images).mean(axis=-1, dtype="float32") / 255


def _patches(count, rng):
    """Patches that are not flat."""
    windows = np.lib.stride_tricks.sliding_window_view(_photographs(), (SIDE, SIDE), axis=(1, 2))
    patches = windows[
        tuple(rng.integers(size, size=3 * count) for size in windows.shape[:3])
    ].reshape(-1, SIDE**2)
    return rng.permutation(patches[np.argsort(patches.var(axis=1))[-count:]])


def on_noise(digits, rng):
    return np.maximum(digits, rng.random(digits.shape, "float32"))


def on_photographs(digits, rng):
    return np.maximum(digits, _patches(len(digits), rng))


def _boxes(count, rng, least_side, least_difference):
    """Masks of filled rectangles and of their insides, and whether each is tall."""
    sizes = rng.integers(least_side, SIDE + 1, (4 * count + 99, 2))
    sizes = sizes[np.abs(sizes[:, 0] - sizes[:, 1]) >= least_difference][:count]
    corners = rng.integers(SIDE - sizes + 1)
    offsets = _PIXELS.astype("int8") - corners[:, None].astype("int8")
    filled, inside = (
        ((offsets >= edge) & (offsets < sizes[:, None] - edge)).all(axis=2) for edge in (0, 1)
    )
    return filled, inside, (sizes[:, 0] > sizes[:, 1]).astype(int)


def rectangles(count, rng):
    filled, inside, tall = _boxes(count, rng, least_side=1, least_difference=3)
    return (filled & ~inside).astype("float32"), tall


def rectangles_on_photographs(count, rng):
    filled, _, tall = _boxes(count, rng, least_side=10, least_difference=5)
    return np.where(filled, _patches(count, rng), _patches(count, rng)), tall


def convex_sets(count, rng):
    """One convex polygon, or a union of two to four that is clearly not convex."""

    def filled_hull(points):
        return Path(points[ConvexHull(points, qhull_options="QJ").vertices]).contains_points(
            _PIXELS
        )

    def polygon():
        while (
            mask := filled_hull(
                rng.uniform(4, 24, 2) + rng.normal(0, rng.uniform(2, 9), (rng.integers(3, 9), 2))
            )
        ).sum() < 19:
            pass
        return mask

    def union():
        while True:
            mask = np.any([polygon() for _ in range(rng.integers(2, 5))], axis=0)
            if (filled_hull(_PIXELS[mask].astype(float)) & ~mask).sum() >= 10:
                return mask

    convex = rng.integers(2, size=count)
    return np.array([polygon() if label else union() for label in convex], "float32"), convex
