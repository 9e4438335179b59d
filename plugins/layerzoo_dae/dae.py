"""Vincent, Larochelle, Lajoie, Bengio and Manzagol, "Stacked Denoising Autoencoders"."""

from typing import Any, Literal

import keras
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo.options import NonNegative, Units

Noise = Literal["masking", "salt-and-pepper", "gaussian", "none"]


class DAE(lz.LayerBase):
    """Denoising autoencoder: learns to rebuild a row from a corrupted copy.

    h = f(x̃W + c) and z = g(hW′ + b), where g is the sigmoid under the cross-entropy and the
    identity under the squared loss.

    Args:
        units: The number of hidden units.
        noise: Masking sets values to 0; salt-and-pepper sets them to 0 or 1; Gaussian adds to them.
        level: The share of values that are hit, or the standard deviation of Gaussian noise.
        tied: Whether W′ is Wᵀ.
        loss: For the cross-entropy, the stack scales the input to [0, 1].
        activation: f. By default the sigmoid under the cross-entropy, and otherwise relu.
    """

    learning_rate = 1.5e-3
    usual_epochs = 15

    def __init__(
        self,
        units: Units = 256,
        noise: Noise = "masking",
        level: NonNegative = 0.2,
        tied: bool = True,
        loss: Literal["squared", "cross-entropy"] = "squared",
        activation: Literal["sigmoid", "relu", "tanh", "softplus", "linear"] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if level >= 1 and noise in ("masking", "salt-and-pepper"):
            raise lz.LayerzooError(
                f"{noise} noise at level={level} would leave nothing. Choose a level below 1."
            )
        self.units, self.noise, self.level, self.tied = units, noise, level, tied
        self.cross_entropy = loss == "cross-entropy"
        self.activation = keras.activations.get(activation or "sigmoid")
        self.input_range = "unit" if self.cross_entropy or noise == "salt-and-pepper" else "any"

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        return {"activation": "sigmoid" if self.cross_entropy else "relu"}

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
        return self.activation(ops.matmul(x, self.kernel) + self.bias)

    def decode(self, h: Tensor) -> Tensor:
        z = ops.matmul(h, ops.transpose(self._decoding_kernel())) + self.output_bias
        return ops.sigmoid(z) if self.cross_entropy else z

    def pretrain_loss(self, x: Tensor) -> Tensor:
        h = self.activation(lz.ops.matmul(self.corrupt(x), self.kernel) + self.bias)  # f(x̃W + c)
        z = lz.ops.matmul(h, self._decoding_kernel(), transpose_b=True) + self.output_bias
        errors = ops.softplus(z) - x * z if self.cross_entropy else ops.square(z - x)
        return ops.sum(errors) / x.shape[0]

    def corrupt(self, x: Tensor) -> Tensor:
        if self.noise == "none" or not self.level:
            return x
        if self.noise == "gaussian":
            return x + self.level * lz.ops.normal(x.shape, self.rng)
        draws = lz.ops.uniform(x.shape, self.rng)
        salt = (
            ops.cast(draws < self.level / 2, "float32") if self.noise == "salt-and-pepper" else 0.0
        )
        return ops.where(draws < self.level, salt, x)

    def _decoding_kernel(self) -> Tensor:
        return self.kernel if self.tied else self.output_kernel


class Autoencoder(DAE):
    """The plain autoencoder: a denoising one with no noise."""

    def __init__(self, units: Units = 256, noise: Noise = "none", **kwargs: Any) -> None:
        super().__init__(units, noise=noise, **kwargs)
