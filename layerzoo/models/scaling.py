"""The scaling that the stacker fits in front of each layer."""

from dataclasses import dataclass
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from layerzoo.data.summary import Summary
from layerzoo.layers.protocol import InputRange, Tensor

Kind = Literal["intensities", "counts", "measurements"]
Method = Literal["none", "linear", "logarithmic"]

# A column has a heavy tail if it reaches this many robust deviations from its median.
_HEAVY_TAIL = 12
# No standardised training value lies further out, so a rare value cannot swamp a row.
_FURTHEST = 8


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


def kind_of(summary: Summary) -> Kind:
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
    # The rim of an image is seldom lit, and then only faintly.
    rim = (at_bottom >= 0.9) & (varying.sum() >= 32)
    if (
        np.mean(low <= bottom + 0.02 * span) >= 0.5
        and np.mean(high >= bottom + 0.9 * span) >= 0.3
        and ((high - low >= span / 4) | rim).all()
    ):
        return "intensities"
    if bottom == 0 and varying.sum() >= 32 and at_bottom.mean() >= 0.6:
        return "counts"
    return "measurements"


def in_unit_range(summary: Summary) -> bool:
    return bool(summary.low.min() >= 0 and summary.high.max() <= 1 + 1e-6)


def fit_scaling(summary: Summary, needed: InputRange, kind: Kind | None) -> Coefficients | None:
    """The coefficients that put rows in the range that a layer needs.

    Args:
        kind: What raw data is. `None` for codes, which change only if the layer needs it.
    """
    low, high = summary.low.astype("float64"), summary.high.astype("float64")
    if kind is None and (needed == "any" or (needed == "unit" and in_unit_range(summary))):
        return None
    if kind == "intensities" and needed != "standard":
        if low.min() == 0 and high.max() == 1:
            return None
        return Coefficients(low.min(), 1 / (high.max() - low.min() or 1))

    sample = summary.sample.astype("float64")
    centre, spread, tamed = _tails(sample, low, high, kind)
    sample, low, high = (
        np.where(tamed, np.sign(v - centre) * np.log1p(np.abs(v - centre) / spread), v)
        if tamed.any()
        else v
        for v in (sample, low, high)
    )
    if needed == "unit" or (needed == "any" and kind == "counts"):
        origin, width = low, high - low
    else:
        origin = np.where(high > low, sample.mean(axis=0), low)
        width = np.maximum(sample.std(axis=0), np.maximum(high - origin, origin - low) / _FURTHEST)
    # A constant column is left out: no weight was trained for its other values.
    gain = np.divide(1, width, out=np.zeros_like(width), where=(high > low) & (width > 1e-36))
    if not tamed.any():
        return Coefficients(origin, gain)
    return Coefficients(
        np.where(tamed, centre, origin),
        np.where(tamed, 1 / spread, gain),
        tamed,
        gain,
        -origin * gain,
    )


def _tails(
    sample: np.ndarray, low: np.ndarray, high: np.ndarray, kind: Kind | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's centre and robust spread, and whether its tail needs a logarithm."""
    if kind not in ("counts", "measurements"):
        return low, np.ones_like(low), np.zeros(len(low), bool)
    centre = np.median(sample, axis=0) if kind == "measurements" else low
    # The median of the deviations that are not zero, which a mostly constant column still has.
    deviations = np.sort(np.abs(sample - centre), axis=0)
    middle = (len(sample) + (deviations == 0).sum(axis=0) - 1) // 2
    spread = deviations[middle, np.arange(len(low))]
    seen = spread > 1e-36
    reach = np.maximum(high - centre, centre - low)
    return (
        centre,
        np.where(seen, spread, 1),
        seen & (reach > (2 if kind == "counts" else _HEAVY_TAIL) * spread),
    )
