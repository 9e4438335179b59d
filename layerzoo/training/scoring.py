"""The score on held-out rows, beside that of a linear model, and the calibration that they give."""

import warnings
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special
from sklearn import linear_model

from layerzoo.engine.guard import one_blas_thread
from layerzoo.training import head
from layerzoo.training.tuner import Labelled, Tuner

# The linear model must not take longer than the network. It learns from at most so many rows, and
# so many values; with more weights than this it is a ridge regression and not a logistic one.
_MOST_ROWS, _MOST_VALUES, _MOST_LOGISTIC_WEIGHTS = 20_000, 2**24, 50_000
# Rows are scaled to this length, that of 64 standardised columns, which suits the usual penalty.
ROW_LENGTH = 8
# The factor on the logits stays near 1 unless this many rows' worth of evidence moves it.
_DOUBT, _LARGEST_FACTOR = 2.0, 20


def record_scores(tuner: Tuner, train: Labelled, held: Labelled, misses: np.ndarray) -> None:
    """Put on the model's card how it did on rows whose labels it had not seen."""
    task, linear = tuner.task, _linear_outputs(tuner, train, held)
    ours, theirs = (
        task.score(m, held.targets) for m in (misses, task.misses(linear, held.targets))
    )
    if np.isfinite([ours, theirs]).all():
        tuner.model.provenance.metrics.update(
            {
                f"held-out {task.score_name}": ours,
                f"held-out {task.score_name} of a linear model on the input": theirs,
                "held-out rows": float(len(misses)),
            }
        )


def calibration(logits: np.ndarray, targets: Any) -> float:
    """The factor on a classifier's logits that gives held-out rows their lowest log loss."""

    def loss(log_factor: float) -> float:
        logs = scipy.special.log_softmax(np.exp(log_factor) * logits.astype("float64"), axis=1)
        right = np.take_along_axis(logs, targets.astype(int), axis=1)
        return _DOUBT * log_factor**2 - right.sum()

    reach = np.log(_LARGEST_FACTOR)
    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-reach, reach)).x))


def _linear_outputs(tuner: Tuner, train: Labelled, held: Labelled) -> np.ndarray:
    classes, scaled = tuner.task.classes, tuner.model.body.scaled
    is_logistic = classes is not None and len(classes) * train.raw.columns <= _MOST_LOGISTIC_WEIGHTS
    most = _MOST_ROWS if is_logistic else head.MOST_ROWS
    order = np.random.default_rng(tuner.settings.seed).permutation(len(train.raw))
    train = train.subset(np.sort(order[: min(most, 4 * _MOST_VALUES // train.raw.row_bytes)]))
    x, new, targets = scaled(train.raw), scaled(held.raw), np.asarray(train.targets)
    if classes is None or not is_logistic or not np.ptp(targets):
        kernel, bias = head.solve_head(x, targets, classes)
        return new @ kernel + bias
    mean = np.ravel(x.mean(axis=0))
    variance = (x.power(2) if scipy.sparse.issparse(x) else x**2).sum() / x.shape[0] - mean @ mean
    scale = min(ROW_LENGTH, x.shape[1] ** 0.5) / np.sqrt(max(variance, 1e-12), dtype="float32")
    with warnings.catch_warnings(), one_blas_thread:
        warnings.simplefilter("ignore", UserWarning)  # Of slow convergence, or of many classes.
        model = linear_model.LogisticRegression().fit(scale * x, targets[:, 0].astype(int))
    outputs = np.zeros((new.shape[0], len(classes)))
    outputs[:, model.classes_] = model.predict_proba(scale * new)
    return outputs
