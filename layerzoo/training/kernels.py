"""Kernel ridge regression, with the exact prediction of each row when it is left out."""

from contextlib import nullcontext
from typing import Any, Literal

import numpy as np
import scipy.linalg
import scipy.sparse
from sklearn.utils.extmath import safe_sparse_dot

from layerzoo.engine.guard import one_blas_thread

Shape = Literal["linear", "Gaussian", "Laplace"]

# In proportion to the rows' variance under the kernel.
_PENALTIES = np.logspace(-3, 2, 11)
# The penalty is chosen on this many rows, since trying several takes an eigendecomposition.
_ROWS_TO_CHOOSE = 800
# A block of kernel values should stay in the processor's cache.
_BLOCK_VALUES = 2**20
# Up to this many rows, a factorisation is over before more threads would repay their start.
_ROWS_FOR_ONE_THREAD = 2000


class KernelRidge:
    """Fits `wanted` from the rows of `x`, which are in random order.

    Args:
        judged: The rows whose left-out predictions mean something.

    Attributes:
        left_out: What the other rows alone predict for each row.
    """

    def __init__(self, shape: Shape, x: Any, wanted: np.ndarray, judged: np.ndarray) -> None:
        self._shape = shape
        if shape != "linear":
            self._centre = x.mean(axis=0)
            self._reach = np.sqrt(2 * x.var(axis=0).sum()) or 1.0  # The usual distance.
        self._x = self._placed(x)
        exact = self._x.astype("float64")
        kernel, mean, few = self._kernel(exact, exact), wanted.mean(axis=0), slice(_ROWS_TO_CHOOSE)
        penalty = _best_penalty(kernel[few, few].copy(), wanted[few], judged[few])
        column_means = _centre(kernel)
        kernel[np.diag_indices_from(kernel)] += penalty
        root = _root_of_inverse(kernel)
        weights = root.T @ (root @ (wanted - mean))
        diagonal = np.einsum("ij,ij->j", root, root) - 1 / (len(wanted) * penalty)
        self.left_out = wanted - weights / diagonal[:, None]
        self._weights, self._bias = weights, mean - column_means @ weights

    def slopes(self) -> np.ndarray:
        """Of a linear kernel: the weight of each column in each output."""
        return (self._x.T @ self._weights).astype("float32")

    def predict(self, x: Any) -> np.ndarray:
        if self._shape == "linear":
            return x @ self.slopes() + self._bias
        size, weights = _BLOCK_VALUES // len(self._x), self._weights.astype("float32")
        blocks = (self._placed(x[start : start + size]) for start in range(0, len(x), size))
        return np.vstack([self._kernel(block, self._x) @ weights for block in blocks]) + self._bias

    def _placed(self, x: Any) -> Any:
        return x if self._shape == "linear" else (x - self._centre) / self._reach

    def _kernel(self, a: Any, b: Any) -> np.ndarray:
        values = safe_sparse_dot(a, b.T, dense_output=True)
        if self._shape == "linear":
            return values
        # The products become squared distances, and then the kernel, all in place.
        values *= -2
        values += np.square(a).sum(axis=1)[:, None]
        values += np.square(b).sum(axis=1)
        np.maximum(values, 0, out=values)
        if self._shape == "Laplace":
            np.sqrt(values, out=values)
        values *= -1 if self._shape == "Laplace" else -2
        return np.exp(values, out=values)


def _centre(kernel: np.ndarray) -> np.ndarray:
    """Centre a kernel in place, which leaves the intercept free. Returns its former means."""
    means = kernel.mean(axis=0)
    kernel -= means
    kernel -= (means - means.mean())[:, None]
    return means


def _root_of_inverse(kernel: np.ndarray) -> np.ndarray:
    """With K = L Lᵀ, the inverse is RᵀR for R = L⁻¹. R overwrites the kernel."""
    with one_blas_thread if len(kernel) <= _ROWS_FOR_ONE_THREAD else nullcontext():
        lower = scipy.linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
        return scipy.linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]


def _best_penalty(kernel: np.ndarray, wanted: np.ndarray, judged: np.ndarray) -> float:
    rounding = 1e-6 * kernel.diagonal().mean()
    _centre(kernel)
    strengths, axes = np.linalg.eigh(kernel)
    along, squares = axes.T @ (wanted - wanted.mean(axis=0)), np.square(axes)

    def left_out_error(penalty: float) -> float:
        inverse = 1 / (strengths + penalty)
        diagonal = squares @ inverse - 1 / (len(wanted) * penalty)
        return np.square(axes @ (along * inverse[:, None]) / diagonal[:, None])[judged].sum()

    return min(_PENALTIES * (max(strengths.mean(), rounding) or 1.0), key=left_out_error)
