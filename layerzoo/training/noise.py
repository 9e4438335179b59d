"""The noise that keeps a network from learning its rows by heart."""

from collections.abc import Callable
from typing import Any

from keras import ops

from layerzoo.engine.backends import backend
from layerzoo.errors import LayerzooError
from layerzoo.layers.chance import uniform
from layerzoo.layers.protocol import Tensor
from layerzoo.layers.sparse import SparseCodes
from layerzoo.ops import dense, map_entries


def drop(x: Any, rate: float, rng: Any) -> Any:
    """Zero a share of the values, and scale the rest to keep the mean."""
    if isinstance(x, SparseCodes):
        return SparseCodes(x.indices, drop(x.values, rate, rng))
    if not rate:
        return x
    return map_entries(
        lambda v: ops.where(uniform(ops.shape(v), rng) < rate, 0.0, v / (1 - rate)), x
    )


def worsen(x: Any, loss: Callable[[Tensor], Tensor], share: float) -> Any:
    """Move each row up the gradient of the loss, by a share of the rows' distance from their mean.

    Goodfellow, Shlens and Szegedy, "Explaining and Harnessing Adversarial Examples", with the
    Euclidean norm.
    """
    if not share:
        return x
    if isinstance(x, SparseCodes):
        raise LayerzooError("Adversarial noise cannot move sparse codes. Leave adversarial out.")
    x = dense(x)
    _, (slope,) = backend.value_and_grad(lambda rows: (loss(rows[0]), None), [x])
    # A row that is learnt well has a slope whose square would underflow.
    slope = slope / (ops.max(ops.abs(slope), axis=1, keepdims=True) + 1e-30)
    direction = slope * ops.rsqrt(ops.sum(slope * slope, axis=1, keepdims=True) + 1e-12)
    spread = ops.sqrt(ops.sum(ops.var(x, axis=0)))
    return ops.stop_gradient(x + share * spread * direction)
