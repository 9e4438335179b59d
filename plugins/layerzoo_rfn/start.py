"""What an RFN measures on a sample of rows before its first step."""

from typing import Any

import numpy as np

import layerzoo as lz

# A factor with more than this share of the variance would hide the rest, so the noise is sized by
# what is left without it. Past the first few, such factors are just what the data is made of.
_DOMINANT, _MOST_DOMINANT = 0.5, 3
# A dominant factor is found in a few rounds of the power method, on few rows.
_ROUNDS, _ROWS = 8, 1000
# Less than this share of the variance is rounding.
_NOTHING_LEFT = 1e-7
# Factors must be this many times as strong as the strongest that chance would give.
_ABOVE_CHANCE = 1.5


def median_of(sample: Any) -> np.ndarray:
    """Of each column. In sparse rows it is zero unless at least half the column is filled."""
    if not isinstance(sample, lz.SparseBatch):
        return np.median(sample, axis=0)
    matrix, medians = sample.to_csr(), np.zeros(sample.width)
    full = np.flatnonzero(2 * (matrix != 0).sum(axis=0) >= matrix.shape[0])
    medians[full] = np.median(matrix[:, full].toarray(), axis=0)
    return medians


def variances_of(sample: Any) -> np.ndarray:
    if not isinstance(sample, lz.SparseBatch):
        return sample.var(axis=0, dtype="float64")
    centred = sample - lz.ops.total(sample, axis=0) / sample.shape[0]
    return np.asarray(lz.ops.sum_of_squares(centred, axis=0)) / sample.shape[0]


def share_beside_dominant_factors(sample: np.ndarray) -> float:
    """The share of the variance that is left without factors such as a spectrum's baseline."""
    rest = sample[:_ROWS] - sample[:_ROWS].mean(axis=0, dtype="float64").astype("float32")
    total = left = float(np.square(rest).sum())
    for _ in range(_MOST_DOMINANT if total else 0):
        axis = rest[np.square(rest).sum(axis=1).argmax()]
        for _ in range(_ROUNDS):
            axis = (rest @ (axis / np.linalg.norm(axis))) @ rest
        axis /= np.linalg.norm(axis)
        rest = rest - np.outer(rest @ axis, axis)
        if not _NOTHING_LEFT * total < (now := float(np.square(rest).sum())) < _DOMINANT * left:
            break
        left = now
    return left / total if total else 1.0


def chance_level(profile: lz.Profile) -> float:
    """The noise, as a multiple of a column's variance, below which units would learn chance.

    Independent columns still give a strongest factor of (1 + √(columns / rows))² times their
    variance (Marchenko and Pastur). In wide counts that is far above 1.
    """
    return _ABOVE_CHANCE * (1 + (profile.columns / profile.rows) ** 0.5) ** 2
