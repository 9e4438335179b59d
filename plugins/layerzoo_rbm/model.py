"""What a trained RBM says about probability. Rows are in the layer's own, scaled, units."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import scipy.special
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo_rbm.units import BERNOULLI, GAUSSIAN, Unit


class BoltzmannModel(lz.LayerBase):
    """The distribution that an RBM's weights define."""

    visible_unit: Unit
    hidden_unit: Unit

    def upward(self, v: Tensor, matmul: Callable[..., Tensor] = ops.matmul) -> Tensor:
        return matmul(v, self.kernel) + self.bias

    def downward(self, h: Tensor, matmul: Callable[..., Tensor] = ops.matmul) -> Tensor:
        return matmul(h, ops.transpose(self.kernel)) + self.visible_bias

    def free_energy(self, x: Any) -> np.ndarray:
        """F(v) = −log Σₕ exp(−E(v, h)), for each row."""
        v = self._rows(x)
        return ops.convert_to_numpy(-self._log_weight(v, self.upward(v), self.visible_bias))

    def pseudo_likelihood(self, x: Any, seed: int = 0) -> np.ndarray:
        """An unbiased estimate of Σᵢ log p(vᵢ | the rest of v), from one random i in each row."""
        if self.visible_unit is not BERNOULLI:
            raise lz.LayerzooError(
                "The pseudo-likelihood needs Bernoulli visible units. Use log_likelihood."
            )
        v = ops.convert_to_numpy(self._rows(x))
        flipped = v.copy()
        cells = np.arange(len(v)), np.random.default_rng(seed).integers(v.shape[1], size=len(v))
        flipped[cells] = 1 - v[cells]
        return -v.shape[1] * np.logaddexp(0, self.free_energy(v) - self.free_energy(flipped))

    def sample(self, n: int, steps: int = 1000, seed: int = 0) -> np.ndarray:
        """New rows: the visible means of `n` chains after `steps` Gibbs steps from noise."""

        def gibbs(_: Tensor, h: Tensor, rng: Any) -> Tensor:
            v = self.visible_unit.sample(self.downward(h), rng)
            return self.hidden_unit.sample(self.upward(v), rng)

        rng = keras.random.SeedGenerator(seed)
        h = lz.ops.repeat(
            steps, gibbs, self.hidden_unit.sample(ops.zeros((n, self.units)), rng), rng
        )
        return ops.convert_to_numpy(self.visible_unit.mean(self.downward(h)))

    def log_likelihood(
        self, x: Any, chains: int = 100, steps: int = 10_000, seed: int = 0
    ) -> np.ndarray:
        """log p(v) for each row, with the partition function estimated by `log_partition`."""
        return -self.free_energy(x) - self.log_partition(chains, steps, seed, like=x)

    def log_partition(
        self, chains: int = 100, steps: int = 10_000, seed: int = 0, like: Any = None
    ) -> float:
        """log Z, by annealed importance sampling (Salakhutdinov and Murray, 2008).

        Chains start in a model with no weights, and move to this one as β rises from 0 to 1.

        Args:
            like: Rows whose means that first model takes. It makes the estimate much tighter.
        """
        base = ops.copy(self.visible_bias)
        if like is not None:
            base = ops.mean(self._rows(like), axis=0)
            if self.visible_unit is BERNOULLI:
                base = ops.clip(base, 0.01, 0.99)
                base = ops.log(base / (1 - base))

        def anneal(i: Tensor, state: tuple[Tensor, Tensor], rng: Any) -> tuple[Tensor, Tensor]:
            v, log_ratio = state
            before, beta = (ops.cast(i + ahead, "float32") / steps for ahead in (0, 1))
            drive = self.upward(v)
            new, old = (
                self._log_weight(v, b * drive, base + b * (self.visible_bias - base))
                for b in (beta, before)
            )
            h = self.hidden_unit.sample(beta * drive, rng)
            return self.visible_unit.sample(
                base + beta * (self.downward(h) - base), rng
            ), log_ratio + (new - old)

        rng = keras.random.SeedGenerator(seed)
        start = self.visible_unit.sample(ops.tile(base[None], (chains, 1)), rng)
        _, log_ratios = lz.ops.repeat(steps, anneal, (start, ops.zeros(chains)), rng)
        log_base = _log_partition(self.visible_unit, base) + _log_partition(
            self.hidden_unit, ops.zeros(self.units)
        )
        return float(log_base) + float(
            scipy.special.logsumexp(ops.convert_to_numpy(log_ratios), b=1 / chains)
        )

    def _log_weight(self, v: Tensor, drive: Tensor, visible_bias: Tensor) -> Tensor:
        """−F(v), given the input to the hidden units."""
        own = v * (visible_bias - v / 2) if self.visible_unit is GAUSSIAN else v * visible_bias
        return ops.sum(own, axis=-1) + _log_partition(self.hidden_unit, drive)

    def _rows(self, x: Any) -> Tensor:
        v = np.asarray(x, "float32")
        v = v.reshape(len(v), -1)
        outside = self.visible_unit is BERNOULLI and not 0 <= v.min() <= v.max() <= 2
        if v.shape[1] != self.kernel.shape[0] or outside:
            raise lz.LayerzooError(
                "These rows are not in the layer's own units. Get them from "
                "stack.input_of(position, data)."
            )
        return ops.convert_to_tensor(v)


def _log_partition(unit: Unit, drive: Tensor) -> Tensor:
    if unit.log_partition is None:
        raise lz.LayerzooError(
            "Rectified units define no exact probability. Use hidden=bernoulli or hidden=linear."
        )
    return ops.sum(unit.log_partition(drive), axis=-1)
