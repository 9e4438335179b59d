"""The equations of ridge regression, for more rows than fit in memory."""

import numpy as np
from scipy.linalg import blas, lapack

from layerzoo.limits import check_memory

# Copying a triangle in strips of this many columns needs no second matrix.
_STRIP = 512


class NormalEquations:
    """XᵀX, for rows that are roughly centred. More can be added after it has been factorised.

    The sums are kept in the upper triangle of one matrix, and their factor in the lower.
    """

    def __init__(self, columns: int) -> None:
        check_memory(4 * columns**2, "Solving the head", "Set epochs, to train it by descent.")
        self._xx = np.zeros((columns, columns), "float32", order="F")
        self._diagonal, self._x, self._rows = np.zeros(columns), np.zeros(columns), 0
        self._penalty = 0.0

    def add(self, x: np.ndarray) -> None:
        blas.ssyrk(1.0, x.T, 1.0, self._xx, overwrite_c=True)
        self._diagonal += np.einsum("ij,ij->j", x, x)
        self._x += x.sum(axis=0, dtype="float64")
        self._rows += len(x)

    def factorise(self, penalty: float) -> None:
        """The penalty is in proportion to the rows' variance."""
        xx, spreads = self._xx, self._diagonal - self._x**2 / self._rows
        for start in range(0, len(xx), _STRIP):
            strip, end = slice(start, start + _STRIP), start + _STRIP
            xx[strip, strip] = np.triu(xx[strip, strip], 1) + np.triu(xx[strip, strip], 1).T
            xx[end:, strip] = xx[strip, end:].T
        blas.ssyr(-1 / self._rows, self._x, lower=True, a=xx, overwrite_a=True)
        self._penalty = penalty * (spreads.sum() / self._rows or 1.0)
        np.fill_diagonal(xx, spreads + self._penalty)
        _, failed = lapack.spotrf(xx, lower=True, clean=False, overwrite_a=True)
        if failed:  # Rounding has outweighed the penalty.
            self.factorise(10 * penalty)

    def corrected(self, weights: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """The weights that fit some targets best. The last row of weights is the bias.

        Args:
            pull: [X 1]ᵀ times the targets' excess over what `weights` predict.
        """
        shift = pull[-1] / self._rows
        slope = pull[:-1] - np.outer(self._x, shift) - self._penalty * weights[:-1]
        step, _ = lapack.spotrs(self._xx, slope, lower=True)
        return (weights + np.vstack([step, shift - self._x @ step / self._rows])).astype("float32")
