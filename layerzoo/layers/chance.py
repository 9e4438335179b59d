"""Random draws inside compiled loops."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from layerzoo.engine.backends import backend
from layerzoo.layers.protocol import Tensor


class _Stream(keras.random.SeedGenerator):
    """The seeds of one pass through a loop. It has no variable, which a loop could not change."""

    def __init__(self, keys: Tensor, step: Tensor) -> None:
        self._keys, self._step, self._draws = keys, ops.cast(step, keys.dtype), 0

    def next(self, ordered: bool = True) -> Tensor:
        self._draws += 1
        return ops.stack([self._keys[0] + self._step, self._keys[1] + self._draws])


def repeat(times: int, step: Callable[[Tensor, Any, Any], Any], state: Any, rng: Any) -> Any:
    """Run `state = step(i, state, rng)` in a compiled loop, with fresh random draws each time."""
    if not times:
        return state
    # The keys are drawn, not counted, so that a loop within a loop cannot meet the outer's seeds.
    keys = ops.cast(keras.random.randint((2,), 0, 2**30, seed=rng), rng.next().dtype)
    return backend.in_order(0, times, lambda i, carried: step(i, carried, _Stream(keys, i)), state)


def uniform(shape: tuple[int, ...], rng: Any) -> Tensor:
    """Draws from [0, 1) for noise, faster than `keras.random.uniform` in a compiled step.

    They are a hash of each position and the seed, which fuses with the operations around it.
    """
    if not backend.is_fusing():
        return keras.random.uniform(shape, seed=rng)
    keys = keras.random.randint((2,), 0, 2**31 - 1, seed=rng)
    z = ops.reshape(ops.arange(int(np.prod(shape)), dtype="int32"), shape) + keys[0]
    # Chris Wellons's lowbias32 mixer, with the second key folded in between its rounds.
    z = _shift_in(z, 16) * 0x7FEB352D
    z = _shift_in(ops.bitwise_xor(z, keys[1]), 15) * np.int32(0x846CA68B - 2**32)
    return ops.cast(_top_bits(z, 24), "float32") * 2.0**-24


def normal(shape: tuple[int, ...], rng: Any) -> Tensor:
    """Draws from N(0, 1) for noise, as fast as `uniform` allows."""
    if not backend.is_fusing():
        return keras.random.normal(shape, seed=rng)
    return 2**0.5 * ops.erfinv(ops.maximum(2 * uniform(shape, rng) - 1, 2.0**-22 - 1))


def _top_bits(z: Tensor, count: int) -> Tensor:
    return ops.bitwise_and(ops.right_shift(z, 32 - count), (1 << count) - 1)


def _shift_in(z: Tensor, bits: int) -> Tensor:
    return ops.bitwise_xor(z, _top_bits(z, 32 - bits))
