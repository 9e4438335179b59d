"""The rows on which fine-tuning decides when to stop."""

import numpy as np

from layerzoo.errors import LayerzooError
from layerzoo.records import Run
from layerzoo.training.tuner import Labelled, Tuner

# With fewer rows than this, those held out are too many to lose, so the run is repeated on all.
_FEW_ROWS = 2000
# A score needs some rows to mean anything, so few rows give up a larger share. More than the most
# would hardly sharpen it.
_SHARE, _SHARE_OF_FEW, _MOST_HELD_OUT = 0.1, 0.2, 5000


def fit_with_split(tuner: Tuner, everything: Labelled, share: float | None) -> Run:
    """Fit, with a share of the rows held out. `None` is the default share."""
    rows = len(everything.rows)
    few = share is None and rows < _FEW_ROWS
    usual = _SHARE_OF_FEW if few else min(_SHARE, _MOST_HELD_OUT / rows)
    groups = tuner.task.groups(everything.targets, rows)
    held = _hold_out(groups, usual if share is None else share, tuner.settings.seed)
    if share and not held.any():
        raise LayerzooError(f"A validation share of {share} holds out no row. Raise it, or give 0.")
    if not held.any() or not tuner.settings.epochs:
        return tuner.fit(everything, None)[0]

    train, validation = (everything.subset(np.flatnonzero(part)) for part in (~held, held))
    if not few:
        return tuner.fit(train, validation)[0]
    start = tuner.model.arrays()
    run, best = tuner.fit(train, validation, tuner.task.tuning.margin)
    tuner.model.assign(start)
    tuner.fit(everything, None, stop_after=best)
    return run


def _hold_out(groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A share of each group, rounded down, so that a class with one example keeps it."""
    luck = np.random.default_rng(seed).random(len(groups))
    by_group = np.lexsort((luck, groups))
    held = np.zeros(len(groups), bool)
    for members in np.split(by_group, np.flatnonzero(np.diff(groups[by_group])) + 1):
        held[members[: int(share * len(members))]] = True
    return held
