"""The scaling that the stacker fits in front of each layer."""

from dataclasses import dataclass
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from layerzoo.data.summary import Summary
from layerzoo.layers.hints import InputRange
from layerzoo.layers.protocol import Tensor
from layerzoo.layers.sparse_batch import SparseBatch

DataKind = Literal["intensities", "counts", "measurements"]
Method = Literal["none", "linear", "logarithmic"]

# A column has a heavy tail if it reaches this many robust deviations from its median.
_HEAVY_TAIL = 12
# A tail shorter than this, beside values that mostly differ, is no reason to bend those. They stay
# nearly straight for this many deviations, as a floor area acts linearly over its usual range.
_MILD_TAIL, _STRAIGHT_PART = 100, 4
# No standardised training value lies further out, so a rare value cannot swamp a row.
_FURTHEST = 8
# One over a smaller spread would overflow float32.
_NO_SPREAD = 1e-36

# Fewer columns than this are not an image or a table of counts, where each says little alone.
MANY_COLUMNS = 32
# Pixels share one range: this share of them come within 2% of its bottom, and this within 10% of
# its top. Each spans a quarter of it, unless it is on the rim, which is dark nine times in ten.
_REACH_BOTTOM, _NEAR_BOTTOM, _REACH_TOP, _NEAR_TOP = 0.5, 0.02, 0.3, 0.9
_LEAST_SPAN, _DARK_RIM = 0.25, 0.9
# At least this share of counts are zero.
_ZEROS_IN_COUNTS = 0.6
# Beside indicators, more columns than this are not a table's own measurements.
_MOST_MEASUREMENTS = 100
# A questionnaire's scale and its codes have at most this many values, as a few rows will show.
_LONGEST_SCALE, _FEW_ROWS = 14, 16


@dataclass
class Coefficients:
    """`y = (x - shift) * gain`; then in tamed columns `sign(y) log(1 + |y|) * scale + offset`."""

    shift: np.ndarray | float
    gain: np.ndarray | float
    tamed: np.ndarray | None = None
    scale: np.ndarray | None = None
    offset: np.ndarray | None = None


class Scaling(keras.layers.Layer):
    """An invertible map of each column, by `Coefficients`."""

    def __init__(self, method: Method, columns: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.method = method
        names = ("shift", "gain", "tamed", "scale", "offset")
        for name in names[: {"none": 0, "linear": 2, "logarithmic": 5}[method]]:
            weight = self.add_weight(
                shape=(columns,), initializer="zeros", name=name, trainable=False
            )
            setattr(self, name, weight)
        self.built = True

    def set(self, coefficients: Coefficients | None) -> None:
        for weight in self.weights:
            values = np.broadcast_to(getattr(coefficients, weight.name), weight.shape)
            weight.assign(values.astype("float32"))

    def call(self, x: Tensor) -> Tensor:
        if self.method == "none":
            return x
        if isinstance(x, SparseBatch):  # Rows stay sparse only where the shift is zero.
            return x * self.gain
        y = (x - self.shift) * self.gain
        if self.method == "linear":
            return y
        return ops.where(
            self.tamed > 0, ops.sign(y) * ops.log1p(ops.abs(y)) * self.scale + self.offset, y
        )

    def invert(self, y: Tensor) -> Tensor:
        if self.method == "none":
            return y
        if self.method == "logarithmic":
            logs = ops.divide_no_nan(y - self.offset, self.scale)
            y = ops.where(self.tamed > 0, ops.sign(logs) * ops.expm1(ops.abs(logs)), y)
        return ops.divide_no_nan(y, self.gain) + self.shift


def method_of(coefficients: Coefficients | None) -> Method:
    if coefficients is None:
        return "none"
    return "linear" if coefficients.tamed is None else "logarithmic"


def detect_kind(summary: Summary) -> DataKind:
    """What raw data is.

    Intensities, such as pixels, share one bounded range. Counts are mostly zeros in many columns.
    All else is measurements, each column in a unit of its own.
    """
    varying = summary.high > summary.low
    if not varying.any():
        return "measurements"
    low, high = summary.low[varying].astype("float64"), summary.high[varying].astype("float64")
    bottom, span = summary.low.min(), float(summary.high.max()) - float(summary.low.min())
    at_bottom = (summary.sample[:, varying] == bottom).mean(axis=0)
    many = varying.sum() >= MANY_COLUMNS
    if _has_far_codes(summary.sample):
        return "measurements"
    if (
        np.mean(low <= bottom + _NEAR_BOTTOM * span) >= _REACH_BOTTOM
        and np.mean(high >= bottom + _NEAR_TOP * span) >= _REACH_TOP
        and ((high - low >= _LEAST_SPAN * span) | (many & (at_bottom >= _DARK_RIM))).all()
    ):
        return "intensities"
    # Columns of 0 and 1 may be indicators, so the others must be many, and mostly zero too.
    others = at_bottom[high != 1]
    if bottom == 0 and many and len(others) >= min(MANY_COLUMNS, varying.sum() / 4):
        # A short table with fractions has rates and means, whose sum over a row is no depth.
        if len(others) <= _MOST_MEASUREMENTS and (summary.sample % 1).any():
            return "measurements"
        sparse = at_bottom.mean() if len(others) > _MOST_MEASUREMENTS else others.mean()
        return "counts" if sparse >= _ZEROS_IN_COUNTS else "measurements"
    return "measurements"


def _has_far_codes(sample: np.ndarray) -> bool:
    """Whether these are answers on a short scale, and far beyond it a code such as 99."""
    if len(np.unique(sample[:_FEW_ROWS])) > _LONGEST_SCALE:
        return False
    gaps = np.diff(np.unique(sample))
    return 1 < len(gaps) < _LONGEST_SCALE and gaps.max() >= max(gaps.sum() / 2, 3 * gaps.min())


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
