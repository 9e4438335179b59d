"""The plain layer of a distilled stack."""

from typing import Any

from keras import ops

from layerzoo.layers.base import LayerBase
from layerzoo.layers.protocol import Tensor
from layerzoo.ops import project
from layerzoo.options import Units


class Dense(LayerBase):
    """h = xW + c, rectified unless it is the last layer."""

    accepts_sparse_batches = True

    def __init__(self, units: Units, rectify: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.rectify = units, rectify

    def build(self, input_shape: tuple[int | None, int]) -> None:
        self.kernel = self.add_weight(
            shape=(input_shape[-1], self.units), initializer="glorot_uniform", name="kernel"
        )
        self.bias = self.add_weight(shape=(self.units,), initializer="zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        h = project(x, self.kernel) + self.bias
        return ops.relu(h) if self.rectify else h
