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
        # The data and the chains go through each product together, which is faster.
        n = x.shape[0]
        if self.persistent:
            v = self._gibbs(self.chains)
            vs = ops.concatenate([x, v])
            drives = self.upward(vs, lz.ops.matmul)
            self.chains.assign(self.hidden_unit.sample(drives[n:], self.rng))
        else:
            drive = self.upward(x, lz.ops.matmul)
            v = self._gibbs(self.hidden_unit.sample(drive, self.rng))
            vs = ops.concatenate([x, v])
            drives = ops.concatenate([drive, self.upward(v, lz.ops.matmul)])
        positive, negative = ops.split(self.hidden_unit.mean(drives), [n])
        if self.sparsity is not None:
            positive = positive + self.sparsity_cost * (self.sparsity - ops.mean(positive, axis=0))

        rate = self.learning_rate * ops.minimum(1.0, 6 * (1 - self.progress))
        hs = ops.concatenate([positive * (rate / n), negative * (-rate / v.shape[0])])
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

    def _gibbs(self, h: Tensor) -> Tensor:
        """The visible units after k Gibbs steps from h."""
        down = self.downward(h, lz.ops.matmul)
        if self.k == 1 and not self.persistent:
            return self.visible_unit.mean(down)  # CD-1 is less noisy so. A chain must sample.

        def step(_: Tensor, v: Tensor, rng: Any) -> Tensor:
            h = self.hidden_unit.sample(self.upward(v, lz.ops.matmul), rng)
            return self.visible_unit.sample(self.downward(h, lz.ops.matmul), rng)

        return lz.ops.repeat(self.k - 1, step, self.visible_unit.sample(down, self.rng), self.rng)
