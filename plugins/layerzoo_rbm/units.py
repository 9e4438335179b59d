"""The kinds of unit. Each gives its mean, a sample, and its log-partition, from its input a."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from keras import ops

import layerzoo as lz
from layerzoo import Tensor


@dataclass(frozen=True)
class Unit:
    mean: Callable[[Tensor], Tensor]
    sample: Callable[[Tensor, Any], Tensor]
    log_partition: Callable[[Tensor], Tensor] | None


def _coin(a: Tensor, rng: Any) -> Tensor:
    return ops.cast(lz.ops.uniform(a.shape, rng) < ops.sigmoid(a), "float32")


def _gaussian(a: Tensor, rng: Any) -> Tensor:
    return a + lz.ops.normal(a.shape, rng)


def _noisy_rectifier(a: Tensor, rng: Any) -> Tensor:
    """Nair and Hinton's: max(0, a + N(0, σ(a)))."""
    return ops.relu(a + ops.sqrt(ops.sigmoid(a)) * lz.ops.normal(a.shape, rng))


BERNOULLI = Unit(ops.sigmoid, _coin, ops.softplus)
GAUSSIAN = Unit(lambda a: a, _gaussian, lambda a: (a * a + math.log(2 * math.pi)) / 2)
RECTIFIED = Unit(ops.relu, _noisy_rectifier, None)

KINDS = {"bernoulli": BERNOULLI, "gaussian": GAUSSIAN, "linear": GAUSSIAN, "rectified": RECTIFIED}
