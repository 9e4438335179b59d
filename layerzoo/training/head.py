"""The head's first weights, solved exactly on frozen codes."""

from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special

# More rows would take longer than the descent that follows needs to use them.
MOST_ROWS = 3000

_PENALTIES = np.logspace(-4, 2, 13)


def solve_head(
    codes: Any, targets: np.ndarray, classes: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel and a bias, by ridge regression with its penalty chosen by leaving one out.

    Classes are regressed on as indicators. The outputs are then stretched into the logits that
    best predict the rows left out.
    """
    from sklearn.linear_model import RidgeCV

    wanted = (
        targets.astype("float64") if classes is None else np.eye(classes)[targets[:, 0].astype(int)]
    )
    codes = codes.astype("float64")
    squares = codes.multiply(codes) if scipy.sparse.issparse(codes) else codes * codes
    variance = float(squares.mean(axis=0).sum() - np.square(codes.mean(axis=0)).sum())
    if len(wanted) < 2 or variance <= 1e-12:
        return np.zeros((codes.shape[1], wanted.shape[1])), wanted.mean(axis=0)

    penalties = _PENALTIES * variance
    ridge = RidgeCV(penalties, scoring="neg_mean_squared_error", store_cv_results=True).fit(
        codes, wanted
    )
    kernel, bias = np.atleast_2d(ridge.coef_).T, np.atleast_1d(ridge.intercept_)
    if classes is None:
        return kernel, bias
    left_out = ridge.cv_results_[..., np.abs(penalties - ridge.alpha_).argmin()]

    def log_loss(stretch: float) -> float:
        return -float((wanted * scipy.special.log_softmax(stretch * left_out, axis=1)).sum())

    stretch = scipy.optimize.minimize_scalar(log_loss, bounds=(1, 12), method="bounded").x
    return stretch * kernel, stretch * bias
