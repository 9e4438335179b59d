"""Ridge regression on more rows than fit in memory, in one pass over them."""

import numpy as np
from scipy.linalg import blas, lapack

from layerzoo.engine.limits import check_memory

# Copying a triangle in strips of this many columns needs no second matrix.
_STRIP = 512


class NormalEquations:
    """The sums XᵀX and XᵀY, to which rows can be added before and after solving.

    XᵀX is kept in the upper triangle of one matrix, and factorised in the lower.
    """

    def __init__(self, columns: int, outputs: int) -> None:
        check_memory(4 * columns**2, "Solving the head", "Set epochs, to train it by descent.")
        self._xx = np.zeros((columns, columns), "float32", order="F")
        self._xy = np.zeros((columns, outputs))
        self._x, self._y, self._rows = np.zeros(columns), np.zeros(outputs), 0

    def add(self, x: np.ndarray, y: np.ndarray) -> None:
        if not self._rows:
            # Far from zero, float32 would blur the sums of squares.
            self._origin = x.mean(axis=0, dtype="float64").astype("float32")
        x = x - self._origin
        blas.ssyrk(1.0, x.T, 1.0, self._xx, overwrite_c=True)
        self._xy += x.T @ y.astype("float32")
        self._x += x.sum(axis=0, dtype="float64")
        self._y += y.sum(axis=0, dtype="float64")
        self._rows += len(x)

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and the bias. The penalty is in proportion to the rows' variance."""
        xx, rows, diagonal = self._xx, self._rows, self._xx.diagonal().copy()
        for start in range(0, len(xx), _STRIP):
            strip, end = slice(start, start + _STRIP), start + _STRIP
            xx[strip, strip] = np.triu(xx[strip, strip]) + np.triu(xx[strip, strip], 1).T
            xx[end:, strip] = xx[strip, end:].T
        blas.ssyr(-1 / rows, self._x, lower=True, a=xx, overwrite_a=True)
        variance = xx.diagonal().sum(dtype="float64") / rows or 1.0
        np.fill_diagonal(xx, xx.diagonal() + penalty * variance)
        _, failed = lapack.spotrf(xx, lower=True, clean=False, overwrite_a=True)
        kernel, _ = lapack.spotrs(xx, self._xy - np.outer(self._x, self._y) / rows, lower=True)
        np.fill_diagonal(xx, diagonal)
        if failed:  # Rounding has outweighed the penalty.
            return self.solve(10 * penalty)
        return kernel, self._y / rows - (self._origin + self._x / rows) @ kernel
