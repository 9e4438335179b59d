"""Vincent, Larochelle, Lajoie, Bengio and Manzagol, "Stacked Denoising Autoencoders"."""

from typing import Any, Literal

import keras
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo.options import NonNegative, Units

Noise = Literal["masking", "swap", "salt-and-pepper", "gaussian", "none"]


class DAE(lz.LayerBase):
    """Denoising autoencoder: learns to rebuild a row from a corrupted copy.

    h = f(x̃W + c) and z = g(hW′ + b), where g is the sigmoid under the cross-entropy and the
    identity under the squared loss.

    Args:
        units: The number of hidden units.
        noise: Masking sets values to 0; salt-and-pepper sets them to 0 or 1; Gaussian adds to them;
            swap takes them from another row. By default swap for a table, and otherwise masking.
            A table's cell is hit as a whole, and one that is missing takes no loss.
        level: The share of values that are hit, or the standard deviation of Gaussian noise.
        tied: Whether W′ is Wᵀ.
        loss: For the cross-entropy, the stack scales the input to [0, 1].
        activation: f. By default the sigmoid under the cross-entropy, and otherwise relu.
    """

    accepts_sparse_batches = True
    learning_rate = 1.5e-3
    usual_epochs = 15

    def __init__(
        self,
        units: Units = 256,
        noise: Noise | None = None,
        level: NonNegative = 0.2,
        tied: bool = True,
        loss: Literal["squared", "cross-entropy"] = "squared",
        activation: Literal["sigmoid", "relu", "tanh", "softplus", "linear"] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if level >= 1 and noise not in ("gaussian", "none"):
            raise lz.LayerzooError(
                f"Noise at level={level} would leave nothing. Choose a level below 1."
            )
        self.units, self.noise, self.level, self.tied = units, noise, level, tied
        self.cross_entropy = loss == "cross-entropy"
        self.activation = keras.activations.get(activation or "sigmoid")
        self.input_range = "unit" if self.cross_entropy or noise == "salt-and-pepper" else "any"

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        return {
            "activation": "sigmoid" if self.cross_entropy else "relu",
            "noise": "swap" if profile.groups else "masking",
        }

    def output_profile(self, profile: lz.Profile) -> lz.Profile:
        bounded = self.activation is keras.activations.sigmoid
        return lz.Profile(profile.rows, self.units, bounded=bounded)

    def build(self, input_shape: tuple[int | None, int]) -> None:
        columns = input_shape[-1]
        self.kernel = self.add_weight(
            shape=(columns, self.units), initializer="glorot_uniform", name="kernel"
        )
        self.bias = self.add_weight(shape=(self.units,), initializer="zeros", name="bias")
        self.output_bias = self.add_pretrain_weight((columns,), name="output_bias")
        if not self.tied:
            self.output_kernel = self.add_pretrain_weight(
                (columns, self.units), "glorot_uniform", "output_kernel"
            )

    def call(self, x: Tensor) -> Tensor:
        return self.activation(lz.ops.project(x, self.kernel) + self.bias)

    def decode(self, h: Tensor) -> Tensor:
        z = ops.matmul(h, ops.transpose(self._decoding_kernel())) + self.output_bias
        return ops.sigmoid(z) if self.cross_entropy else z

    def pretrain_loss(self, x: Tensor) -> Tensor:
        h = self.activation(lz.ops.matmul(self.corrupt(x), self.kernel) + self.bias)  # f(x̃W + c)
        z = lz.ops.matmul(h, self._decoding_kernel(), transpose_b=True) + self.output_bias
        x = lz.ops.dense(x)  # Every cell is rebuilt, the zeros too.
        errors = ops.softplus(z) - x * z if self.cross_entropy else ops.square(z - x)
        return ops.sum(self._where_known(errors, x)) / x.shape[0]

    def corrupt(self, x: Tensor) -> Tensor:
        if self.noise == "none" or not self.level:
            return x
        if self.noise in ("masking", None):
            # This is the one noise that leaves zeros, and so sparse rows, as they are.
            return lz.ops.map_entries(
                lambda v: ops.where(self._draw_for_each_cell(v) < self.level, 0.0, v), x
            )
        x = lz.ops.dense(x)
        if self.noise == "gaussian":
            return x + self.level * lz.ops.normal(x.shape, self.rng)
        draws = self._draw_for_each_cell(x)
        if self.noise == "swap":
            # Given that it is below the level, a draw is still uniform, and so can pick the row.
            others = ops.cast(ops.minimum(draws / self.level, 1) * (x.shape[0] - 1), "int32")
            donors = (ops.arange(x.shape[0])[:, None] + 1 + others) % x.shape[0]
            return ops.where(draws < self.level, ops.take_along_axis(x, donors, axis=0), x)
        return ops.where(draws < self.level, ops.cast(draws < self.level / 2, "float32"), x)

    def _draw_for_each_cell(self, x: Tensor) -> Tensor:
        """Uniform draws. The columns that encode one cell of a table share theirs."""
        if not (groups := list(self.input_profile.groups)):
            return lz.ops.uniform(ops.shape(x), self.rng)
        return ops.take(lz.ops.uniform((x.shape[0], max(groups) + 1), self.rng), groups, axis=1)

    def _where_known(self, errors: Tensor, x: Tensor) -> Tensor:
        """The errors, with zero for what stands in for a missing cell. Its flag still counts."""
        groups, flags = self.input_profile.groups, self.input_profile.missing_flags
        if not flags:
            return errors
        flag_of = {groups[flag]: flag for flag in flags}
        watched = [flag_of.get(group, column) for column, group in enumerate(groups)]
        stands_in = [flag != column for column, flag in enumerate(watched)]
        return ops.where(ops.logical_and(ops.take(x, watched, axis=1) > 0, stands_in), 0.0, errors)

    def _decoding_kernel(self) -> Tensor:
        return self.kernel if self.tied else self.output_kernel


class Autoencoder(DAE):
    """The plain autoencoder: a denoising one with no noise."""

    def __init__(self, units: Units = 256, noise: Noise = "none", **kwargs: Any) -> None:
        super().__init__(units, noise=noise, **kwargs)
