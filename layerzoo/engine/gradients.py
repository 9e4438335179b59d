"""Turning a loss into a step.

Keras's optimisers cannot run on loop-carried values on TensorFlow, so the two rules are here.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from layerzoo.engine.backends import backend
from layerzoo.layers.protocol import Tensor

Optimizer = Literal["adam", "momentum", "sgd"]

_MOMENTS = {"adam": 2, "momentum": 1, "sgd": 0}
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


class _Recorder(keras.StatelessScope):
    def __init__(self) -> None:
        super().__init__()
        self.read: set[int] = set()

    def get_current_value(self, variable: keras.Variable) -> Any:
        self.read.add(id(variable))
        return super().get_current_value(variable)


def variables_used(function: Callable[[Any], Any], example: Any) -> tuple[set[int], set[int]]:
    """The ids of the variables that a function reads, and of those that it assigns to."""
    recorder = _Recorder()

    def recorded(batch: Any) -> None:
        with recorder:
            function(batch)

    backend.trace(recorded, example)
    return recorder.read, set(recorder.state_mapping)


class Descent:
    """A step down the gradient of a loss.

    Args:
        loss: A function of the batch, which gives a scalar or named terms.
        weights: What to optimise.
        others: The other variables that the loss uses. It may assign to them.
        rates: The learning rate of each weight.
        schedule: The factor on the rates, as a function of progress from 0 to 1.
        decay: The share by which matrices shrink in each step, before the schedule's factor.
    """

    def __init__(
        self,
        loss: Callable[[Any], Tensor],
        weights: Sequence[keras.Variable],
        others: Sequence[keras.Variable],
        rates: Sequence[float],
        schedule: Callable[[Tensor], Tensor],
        optimizer: Optimizer = "adam",
        decay: float = 0.0,
    ) -> None:
        self._loss, self._rates, self._schedule = loss, rates, schedule
        self._optimizer, self._decay = optimizer, decay
        self._weights = list(weights)
        self._others = [v for v in others if not any(v is weight for weight in weights)]
        self._count = _zeros(())
        self._moments = [[_zeros(w.shape) for _ in range(_MOMENTS[optimizer])] for w in weights]
        self.variables = [*weights, *self._others, self._count, *keras.tree.flatten(self._moments)]

    def __call__(self, batch: Any, progress: Tensor) -> dict[str, Tensor]:
        before = [(variable, variable.value) for variable in self._others]

        def pure(values: list[Tensor]) -> tuple[Tensor, Any]:
            with keras.StatelessScope([*zip(self._weights, values, strict=True), *before]):
                terms = _as_terms(self._loss(batch))
                return terms["loss"], (terms, [variable.value for variable in self._others])

        current = [weight.value for weight in self._weights]
        (_, (terms, after)), gradients = backend.value_and_grad(pure, current)
        for variable, value in zip(self._others, after, strict=True):
            variable.assign(value)
        self._count.assign_add(1.0)
        factor = self._schedule(progress)
        for weight, gradient, moments, rate in zip(
            self._weights, gradients, self._moments, self._rates, strict=True
        ):
            shrinks = self._decay and weight.ndim > 1
            kept = weight * (1 - factor * self._decay) if shrinks else weight
            weight.assign(kept - self._move(gradient, moments, rate * factor))
        return terms

    def _move(self, gradient: Tensor, moments: list[keras.Variable], rate: Tensor) -> Tensor:
        if self._optimizer == "sgd":
            return rate * gradient
        if self._optimizer == "momentum":
            return rate * moments[0].assign(_BETA_1 * moments[0] + gradient)
        # The moments are kept as sums, and their constant factors go into the rate.
        mean = moments[0].assign(_BETA_1 * moments[0] + gradient)
        square = moments[1].assign(_BETA_2 * moments[1] + gradient * gradient)
        unbias_1 = (1 - _BETA_1) / (1 - ops.power(_BETA_1, self._count))
        unbias_2 = (1 - _BETA_2) / (1 - ops.power(_BETA_2, self._count))
        return (
            (rate * unbias_1 * ops.rsqrt(unbias_2))
            * mean
            * ops.rsqrt(square + _EPSILON**2 / unbias_2)
        )


def _as_terms(loss: Tensor | Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The terms by name. The one called `loss` is lowered, which by default is their sum."""
    return {"loss": sum(loss.values()), **loss} if isinstance(loss, Mapping) else {"loss": loss}


def _zeros(shape: tuple[int, ...]) -> keras.Variable:
    return keras.Variable(np.zeros(shape, "float32"), trainable=False)
