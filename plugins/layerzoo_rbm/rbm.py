"""Hinton, "A Practical Guide to Training Restricted Boltzmann Machines"."""

from typing import Any, Literal

import keras
import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo.options import Count, NonNegative, Rate, Units
from layerzoo_rbm.model import BoltzmannModel
from layerzoo_rbm.units import BERNOULLI, KINDS

# The first tenth of the training has a momentum of at most this.
_EARLY_MOMENTUM = 0.5


class RBM(BoltzmannModel):
    """Restricted Boltzmann machine, trained by contrastive divergence.

    E(v, h) = −vᵀWh − bᵀv − cᵀh, plus ½‖v‖² or ½‖h‖² for Gaussian units. A step moves W along
    ⟨vhᵀ⟩ on the data less ⟨vhᵀ⟩ after k steps of Gibbs sampling. A code is the mean of h given v.

    Args:
        units: The number of hidden units.
        visible: By default Bernoulli for values that read as intensities, and otherwise Gaussian.
        hidden: By default Bernoulli above Bernoulli units, and otherwise rectified.
        k: Gibbs steps for each update.
        persistent: Whether the chains go on from update to update, or restart at the data.
        momentum: By default 0.9, or 0 with persistent chains, which must keep up with the weights.
        weight_decay: The L2 penalty on W.
        sparsity: A target for each hidden unit's mean activity.
        sparsity_cost: How hard units are pulled to it.
    """

    batch_size = 100
    learning_rate = None
    usual_epochs = 20

    def __init__(
        self,
        units: Units = 256,
        visible: Literal["bernoulli", "gaussian"] | None = None,
        hidden: Literal["bernoulli", "rectified", "linear"] | None = None,
        k: Count = 1,
        persistent: bool = False,
        momentum: Rate | None = None,
        weight_decay: NonNegative = 2e-4,
        sparsity: Rate | None = None,
        sparsity_cost: NonNegative = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.visible, self.hidden = units, visible, hidden
        self.k, self.persistent, self.weight_decay = k, persistent, weight_decay
        self.momentum = (0.0 if persistent else 0.9) if momentum is None else momentum
        self.sparsity, self.sparsity_cost = sparsity, sparsity_cost
        self.input_range = "standard" if visible == "gaussian" else "unit"
        self.visible_unit, self.hidden_unit = (
            KINDS[visible or "bernoulli"],
            KINDS[hidden or "bernoulli"],
        )

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        visible = self.visible or ("bernoulli" if profile.bounded else "gaussian")
        hidden = self.hidden or ("bernoulli" if visible == "bernoulli" else "rectified")
        # Unbounded units have no saturation to hold them, and many of them push the same way.
        rate = {"bernoulli": 0.1, "rectified": 0.01, "linear": 0.002}[hidden]
        if visible == "gaussian":
            rate = min(0.01, rate, 1 / max(profile.columns, self.units))
        chosen = {
            "visible": visible,
            "hidden": hidden,
            "momentum": self.momentum,
            "learning_rate": rate,
        }
        return super().defaults_for(profile) | chosen

    def build(self, input_shape: tuple[int | None, int]) -> None:
        columns = input_shape[-1]
        start = keras.initializers.RandomNormal(stddev=0.01)
        self.kernel = self.add_weight(shape=(columns, self.units), initializer=start, name="kernel")
        self.bias = self.add_weight(shape=(self.units,), initializer="zeros", name="bias")
        self.visible_bias = self.add_pretrain_weight((columns,), name="visible_bias")
        learned = (self.kernel, self.bias, self.visible_bias) if self.momentum else ()
        self.velocities = [self.add_pretrain_weight(w.shape, stored=False) for w in learned]
        if self.persistent:
            chains = min(self.batch_size, max(self.input_profile.rows, 100))
            self.chains = self.add_pretrain_weight((chains, self.units), stored=False)

    def call(self, x: Tensor) -> Tensor:
        return self.hidden_unit.mean(self.upward(x))

    def decode(self, h: Tensor) -> Tensor:
        return self.visible_unit.mean(self.downward(h))

    def pretrain_start(self, data: lz.TrainingData) -> None:
        if self.visible_unit is BERNOULLI:
            mean = np.clip(
                data.sample(max(64, 2**22 // self.kernel.shape[0])).mean(axis=0), 1e-3, 1 - 1e-3
            )
            self.visible_bias.assign(np.log(mean / (1 - mean)))

    def pretrain_step(self, x: Tensor) -> dict[str, Tensor]:
        drive = self.upward(x, lz.ops.matmul)
        positive = self.hidden_unit.mean(drive)
        v, negative = self._negative_phase(drive)

        # One product serves both phases.
        rate = self.learning_rate * ops.minimum(1.0, 2 * (1 - self.progress))
        vs = ops.concatenate([x, v])
        if self.sparsity is not None:
            positive = positive + self.sparsity_cost * (self.sparsity - ops.mean(positive, axis=0))
        hs = ops.concatenate([positive * (rate / x.shape[0]), negative * (-rate / v.shape[0])])
        moves = [
            lz.ops.matmul(vs, hs, transpose_a=True),
            ops.sum(hs, axis=0),
            rate * (ops.mean(x, axis=0) - ops.mean(v, axis=0)),
        ]
        if self.weight_decay:
            moves[0] = moves[0] - rate * self.weight_decay * self.kernel
        if self.momentum:
            momentum = ops.where(
                self.progress < 0.1, min(_EARLY_MOMENTUM, self.momentum), self.momentum
            )
            moves = [
                old.assign(momentum * old + move)
                for old, move in zip(self.velocities, moves, strict=True)
            ]
        for weight, move in zip((self.kernel, self.bias, self.visible_bias), moves, strict=True):
            weight.assign_add(move)
        if self.persistent:
            # The chains are no reconstructions of x, so only their means can be compared.
            return {"mismatch": ops.mean(ops.square(ops.mean(x, axis=0) - ops.mean(v, axis=0)))}
        return {"loss": ops.mean(ops.square(x - v))}

    def _negative_phase(self, drive: Tensor) -> tuple[Tensor, Tensor]:
        """The visible units after k Gibbs steps, and the mean of the hidden units given them."""
        # CD-1 reconstructs with means, which is less noisy. A chain must sample to be unbiased.
        is_chain = self.persistent or self.k > 1

        def gibbs(_: Tensor, state: tuple[Tensor, ...], rng: Any) -> tuple[Tensor, ...]:
            down = self.downward(state[0], lz.ops.matmul)
            v = self.visible_unit.sample(down, rng) if is_chain else self.visible_unit.mean(down)
            up = self.upward(v, lz.ops.matmul)
            return self.hidden_unit.sample(up, rng), v, up

        h = ops.copy(self.chains) if self.persistent else self.hidden_unit.sample(drive, self.rng)
        start = (h, ops.zeros((h.shape[0], self.kernel.shape[0])), h)
        h, v, up = lz.ops.repeat(self.k, gibbs, start, self.rng)
        if self.persistent:
            self.chains.assign(h)
        return v, self.hidden_unit.mean(up)
