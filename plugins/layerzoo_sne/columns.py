"""How much each column counts when rows are compared."""

import numpy as np

# A column that varies less than this share of the most is rounding, and is not stretched further.
_LEAST_SPREAD = 1e-3


def category_gains(rows: np.ndarray, groups: tuple[int, ...]) -> np.ndarray:
    """1, but for the indicators of a table's categories and missing cells, which get a step of 1.

    Standardised, a rare level would lie so far from the others that it alone decided the map.
    """
    if not groups:
        return np.ones(rows.shape[1], "float32")
    low, high = rows.min(axis=0), rows.max(axis=0)
    two_valued = (low < high) & ((rows == low) | (rows == high)).all(axis=0)
    shares_a_cell = np.bincount(groups)[list(groups)] > 1
    return 1 / np.where(two_valued & shares_a_cell, high - low, 1)


def whitening_gains(rows: np.ndarray, whiten: float) -> np.ndarray:
    """One over each column's standard deviation to the power `whiten`."""
    spreads = rows.std(axis=0, dtype="float64")
    return np.maximum(spreads, _LEAST_SPREAD * spreads.max() or 1) ** -whiten
