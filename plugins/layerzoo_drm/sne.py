"""The last step of a map."""

from typing import Any

import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo.options import Units

# Rows count as neighbours within about this share of the mean squared distance between rows.
_REACH = 0.1
# A linear map has few weights, so a sample is enough to learn them, and a smaller one to centre.
_TRAINING_ROWS, _CENTRING_ROWS = 6000, 2000


class LinearSNE(lz.LayerBase):
    """A linear projection that keeps neighbours together and spreads clusters apart.

    It lowers the loss of t-SNE, KL(p ‖ q), within each batch: p falls as a Gaussian with the
    distance between two rows, and q as 1 / (1 + d²) with the distance between their codes.
    Clusters that are all about equally far apart, as a deep DRM's are, would pile up under PCA.

    Args:
        units: The dimensions of the map.
    """

    batch_size = 256
    learning_rate = 0.3
    usual_epochs = 1
    min_steps = 400
    # Fine-tuning through a map would squeeze all that the stack knows into two numbers.
    differentiable = False

    def __init__(self, units: Units = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def rows_needed(self, profile: lz.Profile) -> int:
        return min(profile.rows, _TRAINING_ROWS)

    def memory_needed(self, profile: lz.Profile) -> dict[str, float]:
        needs = super().memory_needed(profile)
        return needs | {
            "batch_size": needs["batch_size"] + 40 * min(self.batch_size, profile.rows) ** 2
        }

    def build(self, input_shape: tuple[int | None, int]) -> None:
        columns, fixed = input_shape[-1], {"initializer": "ones", "trainable": False}
        self.kernel = self.add_weight(
            shape=(columns, self.units), initializer="normal", name="kernel"
        )
        self.mean = self.add_weight(shape=(columns,), name="mean", **fixed)
        self.spread = self.add_weight(shape=(), name="spread", **fixed)

    def call(self, x: Tensor) -> Tensor:
        return ops.matmul((x - self.mean) / self.spread, self.kernel)

    def pretrain_start(self, data: lz.TrainingData) -> None:
        sample = data.sample(_CENTRING_ROWS).astype("float64")
        self.mean.assign(sample.mean(axis=0))
        self.spread.assign(np.sqrt(sample.var(axis=0).sum()) or 1.0)

    def pretrain_loss(self, x: Tensor) -> Tensor:
        others = 1 - ops.eye(x.shape[0])
        distances = _squared_distances((x - self.mean) / self.spread)
        p = ops.softmax(-distances / (2 * _REACH) - 1e9 * (1 - others)) / x.shape[0]
        q = 1 / (1 + _squared_distances(self.call(x)))
        return ops.log(ops.sum(q * others) + 1e-12) - ops.sum(p * ops.log(q))


def _squared_distances(x: Tensor) -> Tensor:
    squares = ops.sum(x * x, axis=1)
    return ops.relu(squares[:, None] + squares - 2 * ops.matmul(x, ops.transpose(x)))
