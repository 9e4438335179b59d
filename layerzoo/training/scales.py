"""Fitting the scaling that puts rows in the range that a layer needs."""

import numpy as np

from layerzoo.data.summary import Summary
from layerzoo.layers.hints import InputRange
from layerzoo.models.scaling import Coefficients
from layerzoo.records import DataKind

# A column has a heavy tail if it reaches this many robust deviations from its median.
_HEAVY_TAIL = 12
# A tail shorter than this, beside values that mostly differ, is no reason to bend those. They stay
# nearly straight for this many deviations, as a floor area acts linearly over its usual range.
_MILD_TAIL, _STRAIGHT_PART = 100, 4
# No standardised training value lies further out, so a rare value cannot swamp a row.
_FURTHEST = 8
# One over a smaller spread would overflow float32.
_NO_SPREAD = 1e-36


def in_unit_range(summary: Summary) -> bool:
    return bool(summary.low.min() >= 0 and summary.high.max() <= 1 + 1e-6)


def fit_scaling(summary: Summary, needed: InputRange, kind: DataKind | None) -> Coefficients | None:
    """The coefficients that put rows in the range that a layer needs, or `None` if they are in it.

    Args:
        kind: What raw data is. `None` for codes, which change only if the layer needs it.
    """
    if kind is None and (needed == "any" or (needed == "unit" and in_unit_range(summary))):
        return None
    if kind == "intensities" and needed != "standard":
        low, high = float(summary.low.min()), float(summary.high.max())
        return None if (low, high) == (0, 1) else Coefficients(low, 1 / (high - low or 1))

    # The extremes of each column, above a sample of its values.
    values = np.vstack([summary.low, summary.high, summary.sample], dtype="float64")
    fit = _to_unit_range if needed == "unit" else _standardise
    if kind != "measurements":
        return Coefficients(*fit(values))
    centre, spread, tamed = _find_tails(values)
    if not tamed.any():
        return Coefficients(*fit(values))
    logarithms = np.sign(values - centre) * np.log1p(np.abs(values - centre) / spread)
    origin, gain = fit(np.where(tamed, logarithms, values))
    shift, first_gain = np.where(tamed, centre, origin), np.where(tamed, 1 / spread, gain)
    return Coefficients(shift, first_gain, tamed, scale=gain, offset=-origin * gain)


def _to_unit_range(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = values[:2]
    return low, _gain(high - low)


def _standardise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high, sample = values[0], values[1], values[2:]
    mean = np.where(high > low, sample.mean(axis=0), low)
    width = np.maximum(sample.std(axis=0), np.maximum(high - mean, mean - low) / _FURTHEST)
    return mean, _gain(width * (high > low))


def _gain(width: np.ndarray) -> np.ndarray:
    """A constant column gets 0, which leaves it out: no weight was trained for its other values."""
    return np.divide(1, width, out=np.zeros_like(width), where=width > _NO_SPREAD)


def _find_tails(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's centre and robust spread, and whether its tail needs a logarithm."""
    low, high, sample = values[0], values[1], values[2:]
    centre = np.median(sample, axis=0)
    # The median of the deviations that are not zero, which a mostly constant column still has.
    deviations = np.sort(np.abs(sample - centre), axis=0)
    middle = (len(sample) + (deviations == 0).sum(axis=0) - 1) // 2
    spread = deviations[middle, np.arange(len(low))]
    varies, reach = spread > _NO_SPREAD, np.maximum(high - centre, centre - low)
    heavy = reach > spread * _HEAVY_TAIL
    is_mild = (reach < spread * _MILD_TAIL) & (deviations[len(sample) // 2] > 0)
    spread = np.where(is_mild, spread * _STRAIGHT_PART, spread)
    return centre, np.where(varies, spread, 1), varies & heavy
