"""The rows on which fine-tuning decides when to stop, and is scored."""

import time

import numpy as np

from layerzoo.errors import LayerzooError
from layerzoo.records import Run
from layerzoo.training.scoring import calibration, record_scores
from layerzoo.training.tuner import Labelled, Tuner
from layerzoo.training.wide_head import solve_wide_head

# With fewer rows than this, those held out are too many to lose, so the run is repeated on all.
FEW_ROWS = 2000
# A score needs some rows to mean anything, so few rows give up a larger share. More than the most
# would hardly sharpen it.
_SHARE, _SHARE_OF_FEW, _MOST_HELD_OUT = 0.1, 0.2, 5000


def fit_on_labels(tuner: Tuner, everything: Labelled, validation: Labelled | float | None) -> Run:
    """Fit, with other rows or a share of these held out. `None` is the default share."""
    rows, train, again = len(everything.rows), everything, False
    start, scores = time.perf_counter(), validation != 0
    if tuner.settings.solves_wide_head and not scores:
        validation = None  # Rows are held out only to choose the penalty, and then learnt from too.
    if not isinstance(validation, Labelled):
        held = hold_out(tuner, everything.targets, rows, validation)
        if not held.any() or (tuner.task.decodes and not tuner.settings.epochs):
            return tuner.fit(everything, None).run
        again = validation is None and (rows < FEW_ROWS or not tuner.settings.epochs)
        train, validation = (everything.subset(np.flatnonzero(part)) for part in (~held, held))

    if tuner.settings.solves_wide_head:
        solve_wide_head(tuner, train, validation, again, scores)
        return Run("solving the head", round(time.perf_counter() - start, 2), {})
    first_weights, factor = tuner.model.arrays() if again else {}, 1.0
    fit = tuner.fit(train, validation, tuner.task.tuning.margin if again else 0.0)
    if validation.targets is not None:
        record_scores(tuner, train, validation, fit.misses)
    if tuner.task.classes is not None:
        factor = calibration(tuner.outputs(validation), validation.targets)
    if again:
        tuner.model.assign(first_weights)
        tuner.fit(everything, None, stop_after=fit.epoch)
    tuner.scale_outputs(factor)
    return fit.run


def hold_out(
    tuner: Tuner,
    targets: np.ndarray | None,
    rows: int,
    share: float | None,
    most: int = _MOST_HELD_OUT,
) -> np.ndarray:
    """A share of each class, rounded down, so that a class with one example keeps it. Of many
    rows, the default share takes no more than `most`."""
    usual = _SHARE_OF_FEW if rows < FEW_ROWS else min(_SHARE, most / rows)
    groups = tuner.task.groups(targets, rows)
    by_group = np.lexsort((np.random.default_rng(tuner.settings.seed).random(rows), groups))
    held = np.zeros(rows, bool)
    for members in np.split(by_group, np.flatnonzero(np.diff(groups[by_group])) + 1):
        held[members[: int((usual if share is None else share) * len(members))]] = True
    if share and not held.any():
        raise LayerzooError(f"A validation share of {share} holds out no row. Raise it, or give 0.")
    return held
