"""The head's first weights, solved exactly on frozen codes."""

from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special

from layerzoo.limits import check_memory

# More rows would take longer than the descent that follows needs to use them.
MOST_ROWS = 3000

# In proportion to the codes' variance.
_PENALTIES = np.logspace(-4, 2, 13)
# Indicators lie in [0, 1], and logits need a few times that range. More would be overconfident.
_STRETCHES = (1, 12)
# The float64 copies of the codes, and of the targets, that the solver holds at once.
_COPIES = 6
# With many classes, keeping the left-out predictions of every penalty would take gigabytes.
_MOST_KEPT_PREDICTIONS = 2**24


def solve_head(
    codes: Any, targets: np.ndarray, classes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel and a bias, by ridge regression with its penalty chosen by leaving one out.

    Classes are regressed on as indicators. The outputs are then stretched into the logits that
    best predict the rows left out.
    """
    if classes is None:
        return _ridge(codes, targets.astype("float64"))[:2]
    # A class that is in none of these rows keeps zeros, as the regression would give it.
    present = np.unique(targets).astype(int)
    wanted = (targets == present).astype("float64")
    kernel, bias = np.zeros((codes.shape[1], len(classes))), np.zeros(len(classes))
    kernel[:, present], bias[present], left_out = _ridge(codes, wanted)

    def log_loss(stretch: float) -> float:
        return -float((wanted * scipy.special.log_softmax(stretch * left_out, axis=1)).sum())

    stretch = scipy.optimize.minimize_scalar(log_loss, bounds=_STRETCHES, method="bounded").x
    return stretch * kernel, stretch * bias


def _ridge(codes: Any, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The kernel, the bias, and each row's prediction when it is left out."""
    from sklearn.linear_model import RidgeCV
    from sklearn.utils.sparsefuncs import mean_variance_axis

    needed = 8 * _COPIES * (codes.size + wanted.size + codes.shape[1] * wanted.shape[1])
    check_memory(needed, "Solving the head", "Use fewer classes, or a narrower top layer.")
    codes, sparse = codes.astype("float64"), scipy.sparse.issparse(codes)
    variance = (mean_variance_axis(codes, axis=0)[1] if sparse else codes.var(axis=0)).sum()
    if len(wanted) < 2 or variance <= 1e-12:
        return np.zeros((codes.shape[1], wanted.shape[1])), wanted.mean(axis=0), 0 * wanted
    penalties = _PENALTIES * variance
    if wanted.size * len(penalties) > _MOST_KEPT_PREDICTIONS:
        penalties = np.array([RidgeCV(penalties).fit(codes, wanted).alpha_])
    ridge = RidgeCV(penalties, scoring="neg_mean_squared_error", store_cv_results=True)
    ridge.fit(codes, wanted)
    left_out = ridge.cv_results_[..., np.abs(penalties - ridge.alpha_).argmin()]
    return (
        np.atleast_2d(ridge.coef_).T,
        np.atleast_1d(ridge.intercept_),
        left_out.reshape(wanted.shape),
    )
