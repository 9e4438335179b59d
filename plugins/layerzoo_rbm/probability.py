"""The distribution that an RBM's weights define."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo_rbm.units import GAUSSIAN, Unit


class Distribution(NamedTuple):
    """p(v, h) ∝ exp(vᵀWh + bᵀv + cᵀh), with −½‖v‖² or −½‖h‖² added for Gaussian units."""

    visible: Unit
    hidden: Unit
    w: Tensor
    b: Tensor
    c: Tensor
    matmul: Callable[..., Tensor]

    def upward(self, v: Tensor) -> Tensor:
        """The input to the hidden units."""
        return self.matmul(v, self.w) + self.c

    def downward(self, h: Tensor) -> Tensor:
        """The input to the visible units."""
        return self.matmul(h, ops.transpose(self.w)) + self.b

    def gibbs(self, v: Tensor, steps: int, rng: Any) -> Tensor:
        """The visible units after `steps` rounds of sampling h given v, and v given h."""

        def step(_: Tensor, v: Tensor, rng: Any) -> Tensor:
            return self.visible.sample(self.downward(self.hidden.sample(self.upward(v), rng)), rng)

        return lz.ops.repeat(steps, step, v, rng)

    def log_weight(self, v: Tensor, drive: Tensor, b: Tensor) -> Tensor:
        """log Σₕ exp(−E(v, h)), given the input to the hidden units and a visible bias."""
        own = v * (b - v / 2) if self.visible is GAUSSIAN else v * b
        return ops.sum(own, axis=-1) + _log_partition(self.hidden, drive)

    def log_partition(self, base: Tensor, chains: int, steps: int, rng: Any) -> float:
        """log Z, by annealed importance sampling (Salakhutdinov and Murray, 2008).

        Chains start in a model that has only the visible bias `base`, and move to this one as β
        rises from 0 to 1.
        """

        def anneal(i: Tensor, state: tuple[Tensor, Tensor], rng: Any) -> tuple[Tensor, Tensor]:
            v, log_ratio = state
            before, beta = (ops.cast(i + ahead, "float32") / steps for ahead in (0, 1))
            drive = self.upward(v)
            new, old = (
                self.log_weight(v, t * drive, base + t * (self.b - base)) for t in (beta, before)
            )
            h = self.hidden.sample(beta * drive, rng)
            v = self.visible.sample(base + beta * (self.downward(h) - base), rng)
            return v, log_ratio + (new - old)

        start = self.visible.sample(ops.tile(base[None], (chains, 1)), rng)
        _, log_ratios = lz.ops.repeat(steps, anneal, (start, ops.zeros(chains)), rng)
        log_base = _log_partition(self.visible, base) + _log_partition(self.hidden, 0 * self.c)
        return float(log_base) + scipy.special.logsumexp(np.asarray(log_ratios), b=1 / chains)


def _log_partition(unit: Unit, drive: Tensor) -> Tensor:
    if unit.log_partition is None:
        raise lz.LayerzooError(
            "Rectified units define no exact probability. Use hidden=bernoulli or hidden=linear."
        )
    return ops.sum(unit.log_partition(drive), axis=-1)
