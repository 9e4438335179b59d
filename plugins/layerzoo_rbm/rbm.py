"""Hinton, "A Practical Guide to Training Restricted Boltzmann Machines"."""

from typing import Any, Literal

import keras
import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo.options import Count, NonNegative, Rate, Units
from layerzoo_rbm.probability import Distribution
from layerzoo_rbm.units import BERNOULLI, KINDS

# The rate for each kind of hidden unit. Unbounded units have no saturation to hold them.
_RATES = {"bernoulli": 0.1, "rectified": 0.01, "linear": 0.002}
# The first gradients are large, so the first tenth of the training has less momentum (section 9).
_MOMENTUM, _EARLY_MOMENTUM, _EARLY = 0.9, 0.5, 0.1
# The rate falls to zero over this last share of the training, which averages out the noise.
_COOLING = 1 / 6
# Means are kept this far from 0 and 1, so that their logits are finite.
_MARGIN, _ANNEALING_MARGIN = 1e-3, 1e-2
_SAMPLE_VALUES = 2**22


class RBM(lz.LayerBase):
    """Restricted Boltzmann machine, trained by contrastive divergence.

    E(v, h) = −vᵀWh − bᵀv − cᵀh, plus ½‖v‖² or ½‖h‖² for Gaussian units. A step moves W along
    ⟨vhᵀ⟩ on the data less ⟨vhᵀ⟩ after k steps of Gibbs sampling. A code is the mean of h given v.
    The methods on probability take rows in the layer's own units, from `stack.input_of`.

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

    accepts_sparse_batches = True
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
        self.momentum = (0.0 if persistent else _MOMENTUM) if momentum is None else momentum
        self.sparsity, self.sparsity_cost = sparsity, sparsity_cost
        self.input_range = "standard" if visible == "gaussian" else "unit"
        self.visible_unit, self.hidden_unit = (
            KINDS[visible or "bernoulli"],
            KINDS[hidden or "bernoulli"],
        )

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        visible = self.visible or ("bernoulli" if profile.bounded else "gaussian")
        hidden = self.hidden or ("bernoulli" if visible == "bernoulli" else "rectified")
        rate = _RATES[hidden]
        if visible == "gaussian":  # These are unbounded too, and many of them push the same way.
            rate = min(_RATES["rectified"], rate, 1 / max(profile.columns, self.units))
        return {
            "visible": visible,
            "hidden": hidden,
            "momentum": self.momentum,
            "learning_rate": rate,
        }

    def output_profile(self, profile: lz.Profile) -> lz.Profile:
        return lz.Profile(profile.rows, self.units, bounded=self.hidden_unit is BERNOULLI)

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
        return self.hidden_unit.mean(self._distribution().upward(x))

    def decode(self, h: Tensor) -> Tensor:
        return self.visible_unit.mean(self._distribution().downward(h))

    def pretrain_start(self, data: lz.TrainingData) -> None:
        if self.visible_unit is BERNOULLI:
            sample = data.sample(max(64, _SAMPLE_VALUES // self.kernel.shape[0]))
            self.visible_bias.assign(
                _logit_of_mean(np.asarray(lz.ops.dense(sample)), _MARGIN)
            )  # Section 8.

    def pretrain_step(self, x: Tensor) -> dict[str, Tensor]:
        # The data and the chains go through each product together, which is faster.
        n, p = x.shape[0], self._distribution(lz.ops.matmul)
        # Chains are dense, so sparse rows gain only in a product that they have to themselves.
        given, x = x, lz.ops.dense(x)
        if self.persistent:
            v = self._chain_from(self.chains, p)
            vs = ops.concatenate([x, v])
            drives = p.upward(vs)
            self.chains.assign(self.hidden_unit.sample(drives[n:], self.rng))
            positive, negative = ops.split(self.hidden_unit.mean(drives), [n])
        else:
            drive = p.upward(given)
            v = self._chain_from(self.hidden_unit.sample(drive, self.rng), p)
            vs = ops.concatenate([x, v])
            positive, negative = map(self.hidden_unit.mean, (drive, p.upward(v)))
        if self.sparsity is not None:  # Section 11.
            positive = positive + self.sparsity_cost * (self.sparsity - ops.mean(positive, axis=0))

        rate = self.learning_rate * ops.minimum(1.0, (1 - self.progress) / _COOLING)
        hs = ops.concatenate([positive * (rate / n), negative * (-rate / v.shape[0])])
        moves = [
            lz.ops.matmul(vs, hs, transpose_a=True),
            ops.sum(hs, axis=0),
            rate * (ops.mean(x, axis=0) - ops.mean(v, axis=0)),
        ]
        if self.weight_decay:  # Section 10.
            moves[0] = moves[0] - rate * self.weight_decay * self.kernel
        if self.momentum:  # Section 9.
            momentum = ops.where(
                self.progress < _EARLY, min(_EARLY_MOMENTUM, self.momentum), self.momentum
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

    @lz.ops.guarded()
    def free_energy(self, x: Any) -> np.ndarray:
        """F(v) = −log Σₕ exp(−E(v, h)), for each row."""
        v, p = ops.convert_to_tensor(self._rows(x)), self._distribution()
        return ops.convert_to_numpy(-p.log_weight(v, p.upward(v), p.b))

    def pseudo_likelihood(self, x: Any, seed: int = 0) -> np.ndarray:
        """An unbiased estimate of Σᵢ log p(vᵢ | the rest of v), from one random i in each row."""
        if self.visible_unit is not BERNOULLI:
            raise lz.LayerzooError(
                "The pseudo-likelihood needs Bernoulli visible units. Use log_likelihood."
            )
        flipped = (v := self._rows(x)).copy()
        cells = np.arange(len(v)), np.random.default_rng(seed).integers(v.shape[1], size=len(v))
        flipped[cells] = 1 - v[cells]
        return -v.shape[1] * np.logaddexp(0, self.free_energy(v) - self.free_energy(flipped))

    def log_likelihood(
        self, x: Any, chains: int = 100, steps: int = 10_000, seed: int = 0
    ) -> np.ndarray:
        """log p(v) for each row, with the partition function estimated by `log_partition`."""
        return -self.free_energy(x) - self.log_partition(chains, steps, seed, like=x)

    @lz.ops.guarded()
    def log_partition(
        self, chains: int = 100, steps: int = 10_000, seed: int = 0, like: Any = None
    ) -> float:
        """log Z, by annealed importance sampling.

        Args:
            like: Rows at whose means the annealing starts. It makes the estimate much tighter.
        """
        base = self.visible_bias
        if like is not None and self.visible_unit is BERNOULLI:
            base = _logit_of_mean(self._rows(like), _ANNEALING_MARGIN)
        elif like is not None:
            base = self._rows(like).mean(axis=0, dtype="float64")
        base, rng = ops.convert_to_tensor(base, "float32"), keras.random.SeedGenerator(seed)
        return float(self._distribution().log_partition(base, chains, steps, rng))

    @lz.ops.guarded()
    def sample(self, n: int, steps: int = 1000, seed: int = 0) -> np.ndarray:
        """New rows: the visible means of `n` chains after `steps` Gibbs steps from noise."""
        p, rng = self._distribution(), keras.random.SeedGenerator(seed)
        h = p.hidden.sample(ops.zeros((n, self.units)), rng)
        if steps:
            v = p.gibbs(p.visible.sample(p.downward(h), rng), steps - 1, rng)
            h = p.hidden.sample(p.upward(v), rng)
        return ops.convert_to_numpy(self.decode(h))

    def _distribution(self, matmul: Any = lz.ops.project) -> Distribution:
        weights = (self.kernel, self.visible_bias, self.bias)
        return Distribution(self.visible_unit, self.hidden_unit, *weights, matmul)

    def _chain_from(self, h: Tensor, p: Distribution) -> Tensor:
        """The visible units after k Gibbs steps from h."""
        if self.k == 1 and not self.persistent:
            # A single step may end in probabilities, which are less noisy than a sample of them
            # (section 3.2). A longer chain must sample, or it would leave the distribution.
            return p.visible.mean(p.downward(h))
        return p.gibbs(p.visible.sample(p.downward(h), self.rng), self.k - 1, self.rng)

    def _rows(self, x: Any) -> np.ndarray:
        v = np.asarray(x, "float32")
        v = v.reshape(len(v), -1)
        # New rows may reach somewhat past 1, the largest value in training.
        outside = self.visible_unit is BERNOULLI and not 0 <= v.min() <= v.max() <= 2
        if v.shape[1] != self.kernel.shape[0] or outside:
            raise lz.LayerzooError(
                "These rows are not in the layer's own units. Get them from "
                "stack.input_of(position, data)."
            )
        return v


def _logit_of_mean(rows: np.ndarray, margin: float) -> np.ndarray:
    mean = np.clip(rows.mean(axis=0, dtype="float64"), margin, 1 - margin)
    return np.log(mean / (1 - mean))
