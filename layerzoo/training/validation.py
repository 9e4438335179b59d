"""The rows on which fine-tuning decides when to stop."""

import dataclasses

import numpy as np

from layerzoo.data import Dataset
from layerzoo.records import Run
from layerzoo.training.targets import Encoding, known_labels
from layerzoo.training.tuner import Labelled, Tuner

# With fewer rows than this, those held out are too many to lose, so the run is repeated on all.
_FEW_ROWS = 2000
_MOST_HELD_OUT = 5000


def given_rows(tuner: Tuner, held: Dataset, encoding: Encoding) -> Labelled:
    """The user's own validation data, as the tuner takes it."""
    dataclasses.replace(held, name="The validation data").check_finite()
    if tuner.model.task == "reconstruct":
        return held.rows, None
    labelled, labels = known_labels(held)
    return tuner.frozen_codes(held.rows.subset(labelled)), encoding.encode(labels)


def fit_with_split(tuner: Tuner, everything: Labelled, share: float | None) -> Run:
    """Fit, with a share of the rows held out."""
    rows, targets = everything
    few = share is None and len(rows) < _FEW_ROWS
    if share is None:
        share = 0.2 if few else min(0.1, _MOST_HELD_OUT / len(rows))
    groups = (
        np.zeros(len(rows)) if tuner.model.task != "classify" or targets is None else targets[:, 0]
    )
    held = _hold_out(groups, share, tuner.settings.seed)
    if not held.any() or not tuner.settings.epochs:
        return tuner.fit(everything, None)[0]
    start = tuner.model.arrays() if few else {}
    train, validation = (
        (rows.subset(np.flatnonzero(m)), None if targets is None else targets[m])
        for m in (~held, held)
    )
    # Only a classifier has the noise, by default, that makes long training safe.
    margin = 1.0 if few and tuner.model.task == "classify" else 0.0
    run, best = tuner.fit(train, validation, margin)
    if few:
        for name, weight in tuner.model.named_weights().items():
            weight.assign(start[name])
        tuner.fit(everything, None, stop_after=best)
    return run


def _hold_out(groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A share of each group, rounded down, so that a class with one example keeps it."""
    order = np.lexsort((np.random.default_rng(seed).random(len(groups)), groups))
    _, first, counts = np.unique(groups[order], return_index=True, return_counts=True)
    held = np.empty(len(groups), bool)
    held[order] = np.arange(len(groups)) - np.repeat(first, counts) < np.repeat(
        np.floor(counts * share), counts
    )
    return held
