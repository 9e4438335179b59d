"""The scaling in front of each layer."""

from dataclasses import dataclass
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from layerzoo.layers.protocol import Tensor
from layerzoo.layers.sparse_batch import SparseBatch

Method = Literal["none", "linear", "logarithmic"]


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
