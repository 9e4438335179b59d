"""Plain layers that are not pretrained: those of a distilled stack, and of an older map."""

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


class Linear(LayerBase):
    """h = (x − mean) W / spread: the projection that ends a map stored in format 1."""

    # Fine-tuning through a map would squeeze all that the stack knows into two numbers.
    differentiable = False

    def __init__(self, units: Units, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, input_shape: tuple[int | None, int]) -> None:
        columns, fixed = input_shape[-1], {"initializer": "ones", "trainable": False}
        self.kernel = self.add_weight(shape=(columns, self.units), name="kernel")
        self.mean = self.add_weight(shape=(columns,), name="mean", **fixed)
        self.spread = self.add_weight(shape=(), name="spread", **fixed)

    def call(self, x: Tensor) -> Tensor:
        return ops.matmul((x - self.mean) / self.spread, self.kernel)
